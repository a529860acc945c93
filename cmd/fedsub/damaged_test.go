//go:build linux

package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

// gatedSpec waits in round 3 of 4 until there is a file named gate.
const gatedSpec = `
command: toy
env: {TOY_BEFORE: '[ $FEDSUB_ROUND != 3 ] || { touch reached; until [ -e gate ]; do sleep 0.05; done; }'}
federate: {rounds: 4}`

func submitGated(r *rig.Rig) *store.Run {
	r.T.Helper()
	id := r.Submit(gatedSpec)
	r.AwaitFile("reached")
	return r.Open(id)
}

func TestFrozenLocalAgentsOfADamagedRunAreEndedAndItsModelRecovered(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	run := submitGated(r)
	contains(t, r.Expect(2, "recover", run.ID).Stderr, "is not damaged")
	rig.Signal(r.Processes(), syscall.SIGSTOP)
	r.Truncate(run.Path("run.json"))

	contains(t, r.Expect(2, "cancel", run.ID, "--group", "main").Stderr, "leave out --group")
	contains(t, r.Expect(2, "recover", run.ID).Stderr, "--spec")
	contains(t, r.Expect(0, "recover", run.ID, "--spec", "job.yaml", "--dry-run").Stderr, "the model of round 2")
	contains(t, r.Expect(0, "gc", "--dry-run").Stderr, "run.json is damaged")
	if len(r.Processes()) == 0 {
		t.Fatal("a dry run ended the run's processes")
	}
	contains(t, r.Expect(0, "cancel", run.ID).Stderr, "its jobs are gone", "--spec FILE")
	testenv.Await(t, "the command to be gone", func() bool { return len(r.Processes()) == 0 })
	contains(t, r.Expect(0, "cancel", run.ID).Stderr, "has already aborted")

	contains(t, r.Expect(2, "recover", run.ID, "--spec", "job.yaml", "--rounds", "2").Stderr, "none of 2 remains")
	id := strings.TrimSpace(r.Expect(0, "recover", run.ID, "--spec", "job.yaml").Stdout)
	if status := r.Wait(0, id); status.Round != 2 {
		t.Errorf("the new run did %d rounds", status.Round)
	}
	contains(t, r.Expect(0, "gc", "--models", run.ID).Stdout, "can no longer be recovered")
	contains(t, r.Expect(1, "recover", run.ID, "--spec", "job.yaml").Stderr, "no whole model")
}

func TestABatchRunResumesAfterItsCellsWereDamaged(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	id := r.Submit(`{count: 2, command: 'echo $FEDSUB_ATTEMPT >> ran.$FEDSUB_RANK; until [ $FEDSUB_RANK = 0 -o -e gate ]; do sleep 0.05; done'}`)
	r.Await(id, "rank 0 to finish", func(s *view.Status) bool { return s.Workers[0].State == "finished" })
	r.AwaitFile("ran.1")
	r.Truncate(r.Open(id).Path("workers", "main.1", "*.json"))
	r.Truncate(r.Open(id).Path("state", "*.json"))
	contains(t, r.Expect(0, "cancel", id).Stderr, "`fedsub resume "+id+"`")
	r.Write("gate", "")
	r.Expect(0, "resume", id)
	r.Wait(0, id)
	rig.Equal(t, "the attempts that ran", []string{"1\n", "1\n2\n"}, []string{r.Read("ran.0"), r.Read("ran.1")})
}

func TestDamagedCachesAndCopiesAreRebuilt(t *testing.T) {
	t.Parallel()
	removeAll := func(r *rig.Rig, pattern string) {
		paths, _ := filepath.Glob(pattern)
		if len(paths) == 0 {
			r.T.Fatalf("nothing matches %s", pattern)
		}
		for _, path := range paths {
			rig.Must(r.T, os.RemoveAll(path))
		}
	}
	for name, damage := range map[string]func(r *rig.Rig, run *store.Run){
		"files cut short": func(r *rig.Rig, run *store.Run) {
			// A program that is running cannot be written to.
			removeAll(r, run.Agent())
			rig.Must(r.T, os.WriteFile(run.Agent(), []byte("\x7fELF"), 0o700))
			r.Truncate(run.Home.Path("bin", "*", "python", "fedsub.py"))
			r.Truncate(run.Home.Path("cache", "*", "*.json"))
			r.Truncate(run.Home.Path("hosts", "*", "*.json"))
		},
		"values gone": func(r *rig.Rig, run *store.Run) {
			removeAll(r, run.Home.Path("bin", "*", "*"))
			removeAll(r, run.Home.Path("cache", "*", "*.json"))
			removeAll(r, run.Home.Path("hosts", "*", "*.json"))
			removeAll(r, run.Home.Path("clock", "*"))
			rig.Must(r.T, os.Mkdir(run.Home.Path("clock", run.Home.Self.Host), 0o700))
		},
		"folders gone": func(r *rig.Rig, run *store.Run) {
			for _, folder := range []string{"bin", "cache", "hosts", "clock"} {
				removeAll(r, run.Home.Path(folder))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			run := submitGated(r)
			r.Expect(0, "tick")
			rig.Must(t, run.Home.Machine("box").Reset())
			files := []string{run.Agent(), filepath.Join(filepath.Dir(run.Agent()), "python", "fedsub.py")}
			whole := r.Read(files[0]) + r.Read(files[1])
			testenv.Await(t, "the run's processes to die", func() bool {
				pids := r.Processes()
				rig.Signal(pids, syscall.SIGKILL)
				return len(pids) == 0
			})
			checkRebuilt := func(when string) {
				if r.Read(files[0])+r.Read(files[1]) != whole {
					t.Errorf("the copy of fedsub is not whole after %s", when)
				}
				if _, err := run.Home.Machine("box").Read(); err != nil && name != "folders gone" {
					t.Errorf("after %s: %v", when, err)
				}
			}

			damage(r, run)
			r.Write("gate", "")
			r.Expect(0, "tick")
			checkRebuilt("a tick")
			r.CheckModel(r.Wait(0, run.ID), toy.Everyone(1, 4))

			testenv.Await(t, "the run's processes to leave", func() bool { return len(r.Processes()) == 0 })
			damage(r, run)
			r.Wait(0, r.Submit("command: 'true'"))
			checkRebuilt("a submit")
		})
	}
}

func TestALostCopyOfAnotherBuildIsReportedAndNotReplaced(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	run := submitGated(r)
	const other = "0123456789abcdef"
	rig.Must(t, os.WriteFile(run.Path("run.json"), []byte(strings.Replace(r.Read(run.Path("run.json")), run.Build, other, 1)), 0o600))
	contains(t, r.Expect(0, "tick").Stderr, "another build", "`fedsub recover "+run.ID+"`")
	if r.Exists(run.Home.Path("bin", other)) {
		t.Error("this build was put in the other's place")
	}
	r.Expect(0, "cancel", run.ID)
	r.Expect(0, "recover", run.ID, "--wait")
}

func TestAPurgeByAgeLeavesALiveRunWhole(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Configure(rig.Quick + "storage: " + filepath.Join(r.Root, "scratch") + "\n")
	ended := r.Submit("command: 'true'")
	r.Wait(0, ended)
	run := submitGated(r)
	eachFile := func(do func(path string, info fs.FileInfo)) {
		for _, root := range []string{r.Home, run.Data()} {
			_ = filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
				if err == nil && info.Mode().IsRegular() && !strings.HasPrefix(path, run.Data("work")) {
					do(path, info)
				}
				return nil
			})
		}
	}
	lastMonth := time.Now().AddDate(0, -1, 0)
	eachFile(func(path string, _ fs.FileInfo) { _ = os.Chtimes(path, lastMonth, lastMonth) })
	r.Expect(0, "tick")
	var purged []string
	eachFile(func(path string, info fs.FileInfo) {
		if time.Since(info.ModTime()) > 7*24*time.Hour {
			rig.Must(t, os.Remove(path))
			if !strings.Contains(path, ended) {
				purged = append(purged, path)
			}
		}
	})
	rig.Equal(t, "the live run's purged files", []string{run.Path("logs", "main.0.1.log")}, purged)
	if r.Exists(run.Home.Path("runs", ended, "run.json")) {
		t.Error("an ended run was kept from the purge")
	}

	// Where an older fedsub has left the heads to age, they come back.
	heads, _ := filepath.Glob(run.Path("state", "head.*"))
	rig.Must(t, os.Remove(heads[0]))
	r.Write("gate", "")
	r.CheckModel(r.Wait(0, run.ID), toy.Everyone(1, 4))
}
