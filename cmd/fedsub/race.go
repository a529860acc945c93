//go:build race

package main

import (
	"os"
	"path/filepath"
	"syscall"
)

// raceFolder is set at link time by .ci/run, which fails if a report of a data race appears there.
var raceFolder string

// The race detector reports on standard error unless GORACE names a file, and nobody reads the
// standard error of a detached process. The variable does not survive SSH or a scrubbed
// environment, and it is read before any Go code runs. So a process that lacks it starts again.
func init() {
	if raceFolder == "" {
		return
	}
	// By default the detector also holds up every exit for a second.
	options := "log_path=" + filepath.Join(raceFolder, "report") + " atexit_sleep_ms=0"
	if os.Getenv("GORACE") != options {
		panic(restartWithRaceOptions(options))
	}
	if len(os.Args) > 1 {
		noteCommand(os.Args[1])
	}
}

// restartWithRaceOptions returns only if it fails.
func restartWithRaceOptions(options string) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	if err := os.Setenv("GORACE", options); err != nil {
		return err
	}
	return syscall.Exec(program, os.Args, os.Environ())
}

// noteCommand lets .ci/run check that its tests reached each kind of process.
func noteCommand(name string) {
	// This fails if another user's process has left the same note, which does as well.
	_ = os.WriteFile(filepath.Join(raceFolder, "ran-"+filepath.Base(name)), nil, 0o644)
}
