//go:build !linux

package transport

import "os"

func startWriteBack(*os.File, int64, int64) {}

func widen(...any) {}
