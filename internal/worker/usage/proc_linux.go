package usage

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// clockTick is the unit of the times in /proc, on every machine that Go runs on.
const clockTick = 10 * time.Millisecond

// processID tells a process from a later one with the same number.
type processID struct {
	pid  int
	born int64
}

type process struct {
	processID
	name   string
	parent int
	// cpu includes the children that it has waited for.
	cpu           time.Duration
	residentBytes int64
}

func readProcess(pid int) (p process, alive bool) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The program's name, in parentheses, may hold anything.
	nameStart, nameEnd := bytes.IndexByte(stat, '(')+1, bytes.LastIndexByte(stat, ')')
	fields := strings.Fields(string(stat[nameEnd+1:]))
	const parent, user, system, childrenUser, childrenSystem, born, residentPages = 1, 11, 12, 13, 14, 19, 21
	if nameEnd < nameStart || len(fields) <= residentPages {
		return process{}, false
	}
	number := func(field int) int64 {
		value, _ := strconv.ParseInt(fields[field], 10, 64)
		return value
	}
	ticks := number(user) + number(system) + number(childrenUser) + number(childrenSystem)
	return process{
		processID: processID{pid, number(born)}, name: string(stat[nameStart:nameEnd]), parent: int(number(parent)),
		cpu: time.Duration(ticks) * clockTick, residentBytes: number(residentPages) * int64(os.Getpagesize()),
	}, true
}

func allProcesses() map[int]process {
	all := map[int]process{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, notProcess := strconv.Atoi(entry.Name())
		if notProcess != nil {
			continue
		}
		if p, alive := readProcess(pid); alive {
			all[pid] = p
		}
	}
	return all
}

// childLister returns a function that lists a process's children. Where the kernel keeps such lists,
// a node's many workers need not each read all its processes.
func childLister() func(pid int) []int {
	if _, err := os.Stat("/proc/thread-self/children"); err == nil {
		return listedChildren
	}
	return scannedChildren()
}

func listedChildren(pid int) (children []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		data, _ := os.ReadFile(list) // A thread that has ended has no children.
		for _, word := range strings.Fields(string(data)) {
			child, _ := strconv.Atoi(word)
			children = append(children, child)
		}
	}
	return children
}

func scannedChildren() func(pid int) []int {
	children := map[int][]int{}
	for _, p := range allProcesses() {
		children[p.parent] = append(children[p.parent], p.pid)
	}
	return func(pid int) []int { return children[pid] }
}

// readKilobytes returns, in bytes, a line such as "Pss: 12 kB" of one of a process's files.
func readKilobytes(pid int, file, label string) (size int64, known bool) {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	_, rest, _ := strings.Cut(string(data), "\n"+label)
	line, _, _ := strings.Cut(rest, "\n")
	_, err := fmt.Sscanf(line, "%d kB", &size)
	return size << 10, err == nil
}

func hasEntry(pid int, entry string) bool {
	env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	return entry != "" && strings.Contains("\x00"+string(env), "\x00"+entry+"\x00")
}
