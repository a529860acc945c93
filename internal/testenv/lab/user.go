package lab

import (
	"os"
	"os/user"
	"strconv"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/testenv"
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
