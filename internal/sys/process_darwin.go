package sys

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

func birth(pid int) (string, bool) {
	const zombie = 5
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil || info.Proc.P_stat == zombie {
		return "", false
	}
	return fmt.Sprint(info.Proc.P_starttime.Sec, ".", info.Proc.P_starttime.Usec), true
}

func namespace() string { return "" }

func processIDs() ([]int, error) {
	processes, err := unix.SysctlKinfoProcSlice("kern.proc.uid", os.Getuid())
	var pids []int
	for _, process := range processes {
		pids = append(pids, int(process.Proc.P_pid))
	}
	return pids, err
}

// arguments returns nothing for a process that has ended. The kernel gives their number, the
// program's path, some padding, and then the arguments followed by the environment.
func arguments(pid int) []string {
	const countSize = 4
	raw, err := unix.SysctlRaw("kern.procargs2", pid)
	if err != nil || len(raw) < countSize {
		return nil
	}
	count := int(binary.NativeEndian.Uint32(raw))
	_, afterPath, _ := strings.Cut(string(raw[countSize:]), "\x00")
	args := strings.Split(strings.TrimLeft(afterPath, "\x00"), "\x00")
	return args[:min(count, len(args))]
}
