package lab

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// User returns one of two unprivileged accounts, 0 or 1, that can submit jobs. Neither has a home
// or a login shell.
func User(t testing.TB, n int) *syscall.Credential {
	t.Helper()
	testenv.Root(t)
	name := [...]string{"nobody", "daemon"}[n]
	account, err := user.Lookup(name)
	if err != nil {
		testenv.Missing(t, "needs the account "+name)
	}
	id := func(text string) uint32 {
		number, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			t.Fatal(err)
		}
		return uint32(number)
	}
	return &syscall.Credential{Uid: id(account.Uid), Gid: id(account.Gid)}
}

// TempDir returns a folder that every user can reach and write, unlike that of t.TempDir.
// It is deleted with the lab, once no job can write to it.
func (l *Lab) TempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp(l.Dir, "tmp")
	if err != nil {
		t.Fatal(err)
	}
	if err := os.Chmod(dir, 0o777); err != nil {
		t.Fatal(err)
	}
	return dir
}

// Commands returns a folder of wrappers that run Slurm's real commands as a user.
func (l *Lab) Commands(t testing.TB, as *syscall.Credential) string {
	t.Helper()
	testenv.Need(t, "setpriv")
	dir := l.TempDir(t)
	for _, name := range []string{"sbatch", "squeue", "scontrol", "scancel", "sacct"} {
		program, err := exec.LookPath(name)
		if err != nil {
			t.Fatal(err)
		}
		wrapper := fmt.Sprintf("#!/bin/sh\ncd /\nexec setpriv --reuid=%d --regid=%d --clear-groups '%s' \"$@\"\n", as.Uid, as.Gid, program)
		if err := os.WriteFile(filepath.Join(dir, name), []byte(wrapper), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}
