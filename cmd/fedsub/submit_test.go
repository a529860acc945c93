package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// longSweep has 1,000 runs of 200 workers, which no machine records before a test can stop it.
// They wait for a host, and there is none, so nothing ever runs.
const longSweep = `
command: "true"
backend: ssh
count: 200
sweep: {A: &ten [0, 1, 2, 3, 4, 5, 6, 7, 8, 9], B: *ten, C: *ten}
`

func listed(t *testing.T, r *rig.Rig) (runs []view.Summary, remarks string) {
	t.Helper()
	result := r.Expect(0, "list", "--json")
	rig.Must(t, json.Unmarshal([]byte(result.Stdout), &runs))
	return runs, result.Stderr
}

func TestASweepThatIsCutShort(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		signal syscall.Signal // without one, the reader of the ids leaves
		code   int
	}{
		"Ctrl-C":        {syscall.SIGINT, exitInterrupted},
		"SIGTERM":       {syscall.SIGTERM, exitInterrupted},
		"SIGHUP":        {syscall.SIGHUP, exitInterrupted},
		"a closed pipe": {0, exitFailure},
		"SIGKILL":       {syscall.SIGKILL, -1},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t)
			var stderr strings.Builder
			cmd := r.Command("submit", r.Write("job.yaml", longSweep))
			cmd.Stderr = &stderr
			ids, err := cmd.StdoutPipe()
			rig.Must(t, err)
			rig.Must(t, cmd.Start())
			first, err := bufio.NewReader(ids).ReadString('\n')
			rig.Must(t, err)
			if c.signal == 0 {
				rig.Must(t, ids.Close())
			} else {
				rig.Must(t, cmd.Process.Signal(c.signal))
			}
			rig.Equal(t, "the exit code", c.code, awaitExit(t, cmd))

			const warning = "is incomplete: its submit was cut short before all 1000 runs were recorded"
			rig.Mentions(t, r.Expect(0, "status", strings.TrimSpace(first)).Stderr, warning)
			runs, remarks := listed(t, r)
			if c.signal == syscall.SIGKILL {
				rig.Mentions(t, remarks, warning)
				return
			}
			rig.Mentions(t, stderr.String(), fmt.Sprintf("%d of 1000 runs had been recorded, and are now cancelled", len(runs)))
			for _, run := range runs {
				rig.Equal(t, "the state of "+run.ID, record.Aborted, run.State)
			}
			folders, err := os.ReadDir(filepath.Join(r.Home, "runs"))
			rig.Must(t, err)
			rig.Equal(t, "the number of runs' folders", len(runs), len(folders))
			rig.Equal(t, "the remarks of list", "", remarks)
		})
	}
}

func TestAWholeSweepGetsNoWarning(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Submit("{command: x, backend: ssh, sweep: {A: [1, 2]}}")
	runs, remarks := listed(t, r)
	rig.Equal(t, "the number of runs", 2, len(runs))
	rig.Equal(t, "the remarks of list", "", remarks)
}

func TestALargeRunThatIsCutShortLeavesNothing(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	var stderr strings.Builder
	cmd := r.Command("submit", r.Write("job.yaml", "{command: x, backend: ssh, count: 100000}"))
	cmd.Stderr = &stderr
	rig.Must(t, cmd.Start())
	folders := func() int {
		entries, _ := os.ReadDir(filepath.Join(r.Home, "runs"))
		return len(entries)
	}
	testenv.Await(t, "the run's folder", func() bool { return folders() > 0 })
	rig.Must(t, cmd.Process.Signal(syscall.SIGINT))
	rig.Equal(t, "the exit code", exitInterrupted, awaitExit(t, cmd))
	rig.Mentions(t, stderr.String(), "nothing was submitted")
	rig.Equal(t, "the number of runs' folders", 0, folders())
}

func TestASubmitInterruptedInItsTickSaysThatTheRunStands(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	// This stands for a Slurm that takes a job and does not answer.
	r.Write("bin/sbatch", "#!/bin/sh\ntouch \"$HOME/project/asked\"\nexec sleep 600\n")
	for _, name := range []string{"squeue", "scontrol", "sinfo"} {
		r.Write("bin/"+name, "#!/bin/sh\n")
	}
	r.Env = append(r.Env, "PATH="+r.Path("bin")+":/usr/bin:/bin")
	var stderr strings.Builder
	cmd := r.Command("submit", "--", "true")
	cmd.Stderr = &stderr
	rig.Must(t, cmd.Start())
	r.AwaitFile("asked")
	rig.Must(t, cmd.Process.Signal(syscall.SIGINT))
	rig.Equal(t, "the exit code", exitInterrupted, awaitExit(t, cmd))
	rig.Mentions(t, stderr.String(), "interrupted after everything was recorded", "`fedsub wait true-")
}
