//go:build !linux

package tensorfile

import "os"

func startWriteback(*os.File, int64, int64) {}
