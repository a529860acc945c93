package orphans

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// setSubreaper reports whether the kernel has agreed.
func setSubreaper(on bool) bool {
	var flag uintptr
	if on {
		flag = 1
	}
	return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, flag, 0, 0, 0) == nil
}

// possibleChildren lists this process's children. On a kernel that keeps no such lists it lists every process.
func possibleChildren() []int {
	if !hasChildren() {
		return nil
	}
	var names []string
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		data, _ := os.ReadFile(list) // a thread that has ended has no children
		names = append(names, strings.Fields(string(data))...)
	}
	if len(lists) == 0 {
		entries, _ := os.ReadDir("/proc")
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
	}
	var pids []int
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// hasChildren costs one system call, where listing them costs a dozen for each thread. It reaps nothing.
func hasChildren() bool {
	var child unix.Siginfo
	err := unix.Waitid(unix.P_ALL, 0, &child, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil)
	return !errors.Is(err, unix.ECHILD)
}

// IsDetachedFedsub recognises what sys.Detach starts: a local job or a ferry, which belongs to its
// run and must outlive whichever process ticked. It goes by name, since that process may have been
// any descendant of this one.
func IsDetachedFedsub(pid int) bool {
	session, err := unix.Getsid(pid)
	if err != nil || session != pid {
		return false
	}
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	return string(name) == "fedsub\n"
}
