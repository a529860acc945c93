package sys

import (
	"fmt"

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
