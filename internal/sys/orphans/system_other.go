//go:build !linux

package orphans

func setSubreaper(bool) bool { return false }

func possibleChildren() []int { return nil }

func isDetachedFedsub(int) bool { return false }
