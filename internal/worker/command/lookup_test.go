package command

import (
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestAFailedLookupIsNotTakenForAMissingFile(t *testing.T) {
	t.Cleanup(func() { stat = os.Stat })
	for _, c := range []struct {
		name, program, failing string
		errno                  syscall.Errno
		want                   string
	}{
		{"a stale workdir is waited out", "/bin/sh", "/usr", syscall.ESTALE, ""},
		{"a stale program is waited out", "/bin/sh", "/bin/sh", syscall.ESTALE, ""},
		{"an error on the program is named", "/bin/sh", "/bin/sh", syscall.EIO, syscall.EIO.Error()},
		{"an error on PATH is named", "sh", "/bin/sh", syscall.EIO, syscall.EIO.Error()},
	} {
		failed := false
		stat = func(path string) (fs.FileInfo, error) {
			if path == c.failing && !failed {
				failed = true
				return nil, &fs.PathError{Op: "stat", Path: path, Err: c.errno}
			}
			return os.Stat(path)
		}
		runner := New(Setup{Command: list(c.program, "-c", "true"), Workdir: "/usr", Env: []string{"PATH=/bin"}}, nil)
		failure := runner.Run(t.Context(), nil).Failure
		if !failed || !strings.Contains(failure, c.want) || c.want == "" && failure != "" {
			t.Errorf("%s: %q", c.name, failure)
		}
	}
}
