//go:build !linux

package command

import (
	"os"
	"path/filepath"
	"syscall"
)

func processAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// socketAddress is in a folder that only this user can enter. TMPDIR may be too long for a socket.
func socketAddress() (address string, remove func(), err error) {
	dir, err := os.MkdirTemp("/tmp", "fedsub")
	return filepath.Join(dir, "agent"), func() { os.RemoveAll(dir) }, err
}

// identify trusts the permissions of the socket's folder.
func identify(int) (pid int, ours bool) { return 0, true }

func groupAlive(group int) bool { return syscall.Kill(-group, 0) == nil }

func groupsBelow(int) []int { return nil }

func warningHandlers(int) (pids []int, known bool) { return nil, false }
