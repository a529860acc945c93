//go:build !linux

package orphans

func setSubreaper(bool) bool { return false }

func possibleChildren() []int { return nil }

// IsDetachedFedsub can tell only on Linux.
func IsDetachedFedsub(int) bool { return false }
