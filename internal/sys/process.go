package sys

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"github.com/fedsub/fedsub/internal/sys/identity"
)

// Process names one process.
type Process = identity.Process

// Find returns the live process with that number on this host.
func Find(pid int) (Process, bool) {
	host, _ := os.Hostname()
	born, ok := birth(pid)
	return Process{Host: host, PID: pid, Birth: born, Space: fmt.Sprint(os.Getuid(), ":", namespace())}, ok
}

func self() Process {
	p, _ := Find(os.Getpid())
	return p
}

func gone(p Process) bool {
	now, alive := Find(p.PID)
	numberReused := now.Birth != p.Birth
	return now.Near(p) && (!alive || numberReused)
}

// SpareProcessor gives Go's scheduler one processor more than there are cores. With none idle, it
// hands a processor to another thread during every long write, which slows averaging by a tenth.
func SpareProcessor() {
	if cores := runtime.NumCPU(); runtime.GOMAXPROCS(0) == cores {
		runtime.GOMAXPROCS(cores + 1)
	}
}

// Detach starts a program in a session of its own, which outlives the caller and its terminal.
// Its output is appended to log.
func Detach(argv, env []string, log string) (Process, error) {
	out, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return Process{}, err
	}
	defer out.Close()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = env, "/", out, out
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return Process{}, err
	}
	p, _ := Find(cmd.Process.Pid)
	go func() { _ = cmd.Wait() }() // a long-lived caller leaves no zombie
	return p, nil
}
