package rig

import (
	"os"
	"path/filepath"
	"syscall"

	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// Truncate cuts short the files that match a pattern. A cell's value may be replaced in the
// meantime, so it goes on until every one that matches is short.
func (r *Rig) Truncate(pattern string) {
	r.T.Helper()
	const short = 5
	testenv.Await(r.T, pattern+" to be cut short", func() bool {
		paths, _ := filepath.Glob(pattern)
		settled := len(paths) > 0
		for _, path := range paths {
			if info, err := os.Stat(path); err != nil || info.Size() != short {
				settled = false
				_ = os.Truncate(path, short)
			}
		}
		return settled
	})
}

// Signal sends a signal to processes, of which some may have ended.
func Signal(pids []int, signal syscall.Signal) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal)
	}
}
