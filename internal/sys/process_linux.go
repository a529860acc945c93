package sys

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
)

// birth reads a process's start time in clock ticks since boot. A zombie has ended.
func birth(pid int) (string, bool) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return "", false
	}
	// The program's name, in parentheses, may hold anything. State is the first field after it.
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) < 20 || fields[0][0] == 'Z' {
		return "", false
	}
	return string(fields[19]), true
}

var namespace = sync.OnceValue(func() string {
	link, _ := os.Readlink("/proc/self/ns/pid")
	return link
})

func processIDs() ([]int, error) {
	names, err := osFS{}.List("/proc")
	var pids []int
	for _, name := range names {
		if pid, notProcess := strconv.Atoi(name); notProcess == nil {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

// arguments returns nothing for a process that has ended or is hidden from this user.
func arguments(pid int) []string {
	line, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if err != nil {
		return nil
	}
	return strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
}
