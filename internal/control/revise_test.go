package control

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// steppedFS calls a hook before each change to a file. An error from the hook is the change's.
type steppedFS struct {
	sys.FS
	before func() error
}

func (f steppedFS) step(change func() error) error {
	if err := f.before(); err != nil {
		return err
	}
	return change()
}

func (f steppedFS) Create(path string, data []byte, perm fs.FileMode) error {
	return f.step(func() error { return f.FS.Create(path, data, perm) })
}

func (f steppedFS) Mkdir(path string, perm fs.FileMode) error {
	return f.step(func() error { return f.FS.Mkdir(path, perm) })
}

func (f steppedFS) Link(from, to string) error {
	return f.step(func() error { return f.FS.Link(from, to) })
}

func (f steppedFS) Rename(from, to string) error {
	return f.step(func() error { return f.FS.Rename(from, to) })
}

func (f steppedFS) Remove(path string) error {
	return f.step(func() error { return f.FS.Remove(path) })
}

// endedRun is a home with one cancelled run of one worker.
type endedRun struct {
	t   *testing.T
	dir string
}

const endedID = "job-aaaaa"

func newEndedRun(t *testing.T) endedRun {
	e := endedRun{t, t.TempDir()}
	c := e.controller(sys.Real())
	specs, err := spec.Parse("job.yaml", []byte("{command: work, backend: slurm}"), "/", spec.Options{})
	e.check(err)
	r := &store.Run{Run: record.Run{ID: endedID, Spec: specs[0], Config: c.Config}}
	e.check(c.Add(t.Context(), r, nil))
	e.check(c.Cancel(t.Context(), r, "", 0))
	e.check(c.Tick(t.Context(), Scope{}))
	return e
}

func (e endedRun) check(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatal(err)
	}
}

func (e endedRun) controller(system sys.System) *Controller {
	home, err := store.Create(system, e.dir)
	e.check(err)
	return &Controller{Home: home, Config: spec.DefaultConfig(), Log: logrus.New()}
}

func (e endedRun) open(c *Controller) *store.Run {
	r, err := c.Home.Run(endedID)
	e.check(err)
	return r
}

// resume is one process's resume, with a --set unless that is empty. before is as in steppedFS.
func (e endedRun) resume(set string, before func() error) error {
	system := sys.Real()
	if before != nil {
		system.FS = steppedFS{system.FS, before}
	}
	c := e.controller(system)
	r := e.open(c)
	if set == "" {
		return c.Resume(r, 0, 0)
	}
	next, err := c.Revise(r, []string{set})
	e.check(err)
	return c.ResumeRevised(r, next, 0, 0)
}

// afterTick ticks, and returns the run's life and how many workers it then wants.
func (e endedRun) afterTick() (life, wanted int) {
	c := e.controller(sys.Real())
	e.check(c.Tick(e.t.Context(), Scope{}))
	r := e.open(c)
	state, err := r.State().Read()
	e.check(err)
	for _, want := range state.Value.Wants {
		wanted += len(want.Parts[0].Ranks)
	}
	runFile, err := os.ReadFile(r.Path("run.json"))
	e.check(err)
	if raised := strings.Contains(string(runFile), `"format": 2`); raised != (r.Revision != "") {
		e.t.Errorf("the revision is %q, and run.json is:\n%s", r.Revision, runFile)
	}
	return state.Value.Life, wanted
}

func TestAResumeThatIsKilledAtAnyStep(t *testing.T) {
	for step, killed := 1, true; killed; step++ {
		e, steps := newEndedRun(t), 0
		_ = e.resume("count=3", func() error {
			steps++
			if steps >= step {
				return syscall.EIO
			}
			return nil
		})
		killed = steps >= step
		if life, _ := e.afterTick(); life == 0 {
			if count := e.open(e.controller(sys.Real())).Spec.Groups[0].Count; count != 1 {
				t.Fatalf("killed at step %d, the old life has a count of %d", step, count)
			}
			e.check(e.resume("count=3", nil))
		}
		if life, wanted := e.afterTick(); life != 1 || wanted != 3 {
			t.Fatalf("killed at step %d, life %d wants %d workers", step, life, wanted)
		}
	}
}

func TestAResumeThatIsOvertakenAtAnyStep(t *testing.T) {
	for rival, rivalCount := range map[string]int{"count=2": 2, "": 1} {
		for step, met := 1, true; met; step++ {
			e, steps := newEndedRun(t), 0
			rivalErr := errors.New("it never ran")
			err := e.resume("count=3", func() error {
				steps++
				if steps == step {
					rivalErr = e.resume(rival, nil)
				}
				return nil
			})
			met = steps >= step
			want, loserErr := 3, rivalErr
			if err != nil {
				want, loserErr = rivalCount, err
			}
			life, wanted := e.afterTick()
			oneWon := (err == nil) != (rivalErr == nil)
			if !oneWon || life != 1 || wanted != want || met && !errors.Is(loserErr, ErrMisuse) {
				t.Fatalf("with %q at step %d, life %d wants %d workers after %v and %v", rival, step, life, wanted, err, rivalErr)
			}
		}
	}
}

func TestARunThatWasOpenedBeforeTheResume(t *testing.T) {
	e := newEndedRun(t)
	c := e.controller(sys.Real())
	stale := e.open(c)
	e.check(e.resume("count=3", nil))
	if _, err := (&tick{Controller: c}).decide(t.Context(), stale); !errors.Is(err, store.ErrRevised) {
		t.Errorf("a tick with the old spec got %v", err)
	}
	current, _, err := stale.Follow(store.Version[record.State]{})
	if err != nil || current.Spec.Groups[0].Count != 3 {
		t.Errorf("following gave %+v, %v", current.Spec, err)
	}
}
