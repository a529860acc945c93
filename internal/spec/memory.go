package spec

import "fmt"

// maxMemory reads resources.max_memory, for a worker whose memory starts at memoryMiB. It is zero
// if there is nothing to raise. A group may inherit a maximum that is below its own memory.
func maxMemory(resources cursor, memoryMiB int) int {
	typed := resources.at("max_memory")
	if typed.own() && memoryMiB == 0 && !resources.at("memory").bad() {
		typed.fail(`there is no memory to double; add where to start, such as "memory: 4G"`)
	}
	if memoryMiB == 0 || typed.int() <= memoryMiB {
		return 0
	}
	return typed.int()
}

// FormatSize writes a size as a spec would.
func FormatSize(mib int) string {
	const gib = 1024
	if mib%gib == 0 {
		return fmt.Sprint(mib/gib, "G")
	}
	return fmt.Sprint(mib, "M")
}
