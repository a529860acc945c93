//go:build linux

package survive

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// call is a system call that a fedsub process is about to make on a file.
type call struct {
	number int32
	thread int
	path   string
	// grows means that it could need room on the disk.
	grows bool
}

// filesystem fails system calls, as a network filesystem would. Unlike strace it can tell
// fedsub's calls from the command's and from Slurm's, and the home's files from others.
type filesystem struct {
	listener int
	rule     atomic.Pointer[func(call) syscall.Errno]
	failed   atomic.Int64
}

// The kernel's seccomp_notif and seccomp_notif_resp.
type (
	notice struct {
		id        uint64
		thread, _ uint32
		number    int32
		_         uint32
		_         uint64
		args      [6]uint64
	}
	answer struct {
		id    uint64
		_     int64
		errno int32
		flags uint32
	}
)

// Calls to interpose on.
var (
	commitCalls = []uint32{unix.SYS_MKDIRAT, unix.SYS_LINKAT, unix.SYS_RENAMEAT, unix.SYS_FSYNC}
	fileCalls   = append([]uint32{unix.SYS_OPENAT, unix.SYS_GETDENTS64, unix.SYS_FLOCK}, commitCalls...)
)

// interpose puts a seccomp filter on the test's thread, and so on every process that the test
// starts from here on, a cluster included. The thread ends with the test.
func interpose(t *testing.T, numbers []uint32) *filesystem {
	t.Helper()
	runtime.LockOSThread()
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for i, number := range numbers {
		filter = append(filter, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: number, Jt: uint8(len(numbers) - i)})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		testenv.Missing(t, "needs seccomp with a listener: "+errno.Error())
	}
	f := &filesystem{listener: int(fd)}
	go f.serve()
	return f
}

// fail has rule decide each call on a file under dir. Zero lets the call through.
func (f *filesystem) fail(dir string, rule func(call) syscall.Errno) {
	f.rule.Store(new(func(c call) syscall.Errno {
		if !strings.HasPrefix(c.path, dir) {
			return 0
		}
		return rule(c)
	}))
}

func (f *filesystem) mend() { f.rule.Store(nil) }

// serve answers until no process has the filter.
func (f *filesystem) serve() {
	defer func() { _ = unix.Close(f.listener) }()
	ioctl := func(request uintptr, arg unsafe.Pointer) bool {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(f.listener), request, uintptr(arg))
		return errno == 0
	}
	for {
		ready := []unix.PollFd{{Fd: int32(f.listener), Events: unix.POLLIN}}
		if _, err := unix.Poll(ready, -1); err != nil {
			continue
		} else if ready[0].Revents&unix.POLLHUP != 0 {
			return
		}
		var n notice
		if ready[0].Revents&unix.POLLIN == 0 || !ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n)) {
			continue // the caller was interrupted
		}
		reply := answer{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
		if rule := f.rule.Load(); rule != nil {
			if errno := (*rule)(n.call()); errno != 0 {
				reply = answer{id: n.id, errno: -int32(errno)}
				f.failed.Add(1)
			}
		}
		ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&reply))
	}
}

// call has no path unless the caller is fedsub.
func (n *notice) call() call {
	c := call{number: n.number, thread: int(n.thread)}
	if program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", n.thread)); filepath.Base(program) != "fedsub" {
		return c
	}
	switch n.number {
	case unix.SYS_GETDENTS64, unix.SYS_FSYNC, unix.SYS_FLOCK:
		c.path, _ = os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", n.thread, n.args[0]))
		c.grows = n.number == unix.SYS_FSYNC // where NFS reports a full disk
	default:
		if memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", n.thread)); err == nil {
			text := make([]byte, 512)
			_, _ = memory.ReadAt(text, int64(n.args[1])) // it may end with the mapping
			memory.Close()
			text, _, _ = bytes.Cut(text, []byte{0})
			c.path = string(text)
		}
		c.grows = n.number != unix.SYS_OPENAT || n.args[2]&unix.O_CREAT != 0
	}
	return c
}
