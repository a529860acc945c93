package gc

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, text string) {
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

func newHome(t *testing.T) *store.Home {
	home, err := store.Create(sys.Real(), t.TempDir())
	must(t, err)
	return home
}

// addRun records a run with five models, of which those of rounds 1 and 3 are the best.
func addRun(t *testing.T, home *store.Home, id string, phase record.Phase, clean bool) *store.Run {
	r := &store.Run{Run: record.Run{ID: id, Build: "aaaaaaaaaaaaaaaa", Spec: spec.Spec{
		Groups:   []spec.Group{{Name: "main", Count: 1}},
		Federate: &spec.Federate{Group: "main", Keep: spec.Keep{Last: 5, Best: 2, Metric: "loss", Mode: "min"}},
	}}}
	must(t, home.Add(r, nil, func(s *record.State) error {
		s.Groups = map[string]*record.Group{"main": {}}
		s.Phase, s.Clean, s.Ended = phase, clean, home.Now().Add(-48*time.Hour)
		s.Rounds = &record.Rounds{Target: 9, Serial: 6, Inbox: "6.inbox"}
		for i, loss := range []float64{1, 8, 2, 9, 7} {
			m := &record.Model{Round: i + 1, File: fmt.Sprint(i+1, ".model"), Metrics: map[string]float64{"loss": loss}}
			write(t, r.Models(m.File), "model")
			if i >= 3 {
				m.Optimizer = fmt.Sprint(i+1, ".optimizer")
				write(t, r.Models(m.Optimizer), "optimizer")
			}
			s.Rounds.Models = append(s.Rounds.Models, m)
		}
		return nil
	}))
	write(t, r.Models("6.inbox", "update"), "update")
	write(t, r.Data("state", "0", "checkpoint"), "state")
	return r
}

func files(dir string) string {
	var names []string
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, entry.Name())
		}
		return nil
	})
	return strings.Join(names, " ")
}

func free(t *testing.T, home *store.Home, o Options) Plan {
	t.Helper()
	plan, err := Find(t.Context(), home, o)
	must(t, err)
	for _, item := range plan.Items {
		must(t, item.Free())
	}
	return plan
}

const everything = "1.model 2.model 3.model 4.model 4.optimizer 5.model 5.optimizer update checkpoint"

func TestWhatStays(t *testing.T) {
	for name, c := range map[string]struct {
		phase record.Phase
		clean bool
		o     Options
		want  string
	}{
		"finished":     {record.Finished, true, Options{}, "1.model 3.model 5.model checkpoint"},
		"aborted":      {record.Aborted, true, Options{}, "1.model 3.model 5.model 5.optimizer update checkpoint"},
		"aborted, old": {record.Aborted, true, Options{OlderThan: time.Hour}, "1.model 3.model 5.model checkpoint"},
		"too young":    {record.Finished, true, Options{OlderThan: 49 * time.Hour, Depth: All}, everything},
		"models":       {record.Aborted, true, Options{Depth: Models}, ""},
		"all":          {record.Finished, true, Options{Depth: All}, ""},
		"live":         {record.Running, false, Options{Depth: All}, everything},
		"not cleaned":  {record.Errored, false, Options{Depth: Models}, everything},
	} {
		t.Run(name, func(t *testing.T) {
			home := newHome(t)
			r := addRun(t, home, "a", c.phase, c.clean)
			free(t, home, c.o)
			if got := files(r.Data()); got != c.want {
				t.Errorf("left %q, want %q", got, c.want)
			}
			if again := free(t, home, c.o); len(again.Items) > 0 {
				t.Errorf("a second pass frees %+v", again.Items)
			}
			v, err := r.State().Read()
			if name == "all" {
				if !errors.Is(err, fs.ErrNotExist) {
					t.Errorf("the state is still there: %v", err)
				}
				return
			}
			must(t, err)
			names := []string{v.Value.Rounds.Inbox}
			for _, m := range v.Value.Rounds.Models {
				names = append(names, m.File, m.Optimizer)
			}
			for _, name := range names {
				_, err := os.Stat(r.Models(name))
				must(t, err)
			}
			if got := v.Value.Rounds.Committed(); got != 5 {
				t.Errorf("the run is at round %d", got)
			}
		})
	}
}

func TestARunResumedMeanwhileLosesNothing(t *testing.T) {
	for _, depth := range []Depth{Spare, Models, All} {
		home := newHome(t)
		r := addRun(t, home, "a", record.Aborted, true)
		plan, err := Find(t.Context(), home, Options{Runs: []string{r.ID}, Depth: depth})
		must(t, err)
		_, err = r.Change(func(s *record.State) error { s.Life++; return nil })
		must(t, err)
		if err := plan.Items[0].Free(); !errors.Is(err, ErrResumed) || files(r.Data()) != everything {
			t.Errorf("depth %d: %v, and left %q", depth, err, files(r.Data()))
		}
	}
}

func TestABuildGoesOnlyOnceItsRunsHave(t *testing.T) {
	home := newHome(t)
	r := addRun(t, home, "a", record.Aborted, true)
	program := home.Path("bin", r.Build, "fedsub")
	write(t, program, "x")
	age(t, home.Dir)
	plan, err := Find(t.Context(), home, Options{Depth: All})
	must(t, err)
	_, err = r.Change(func(s *record.State) error { s.Life++; return nil })
	must(t, err)
	for _, item := range plan.Items {
		if item.Free() == nil {
			t.Errorf("%s was freed under a resumed run", item.Owner)
		}
	}
	free(t, home, Options{Depth: All})
	if _, err := os.Stat(program); err == nil {
		t.Error("the build outlived its only run")
	}
}

func age(t *testing.T, dir string) {
	then := time.Now().Add(-2 * fresh)
	must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error { return os.Chtimes(path, then, then) }))
}

func TestLeftovers(t *testing.T) {
	home := newHome(t)
	addRun(t, home, "live", record.Running, false)
	for _, path := range []string{
		"bin/aaaaaaaaaaaaaaaa/fedsub", "bin/bbbbbbbbbbbbbbbb/fedsub", "bin/cccccccccccccccc/fedsub", "bin/.abcdefghij.tmp/fedsub", "notes.tmp",
		"runs/half/workers/x", "active/half.0", "active/gone.1", "runs/lost/jobs/1/job.log", "runs/lost/workers/x", "runs/mine/thesis.tex",
	} {
		write(t, home.Path(path), "x")
	}
	write(t, home.Path("cron.json"), fmt.Sprintf("{%q: %q}", "program", home.Path("bin/cccccccccccccccc/fedsub")))
	age(t, home.Dir)
	for _, path := range []string{"bin/dddddddddddddddd/fedsub", "runs/coming/workers/x", "active/coming.0", ".klmnopqrst.tmp"} {
		write(t, home.Path(path), "x")
	}
	plan := free(t, home, Options{})
	var freed []string
	for _, item := range plan.Items {
		freed = append(freed, item.Owner)
		if _, err := os.Lstat(home.Path(item.Owner)); err == nil {
			t.Errorf("%s is still there", item.Owner)
		}
	}
	if diff := cmp.Diff([]string{"runs/half", "bin/bbbbbbbbbbbbbbbb", "active/gone.1", "active/half.0", "bin/.abcdefghij.tmp"}, freed); diff != "" {
		t.Error(diff)
	}
	if len(plan.Remarks) == 0 || !strings.Contains(plan.Remarks[0], "lost is damaged: it has lost its run.json") {
		t.Errorf("remarks: %q", plan.Remarks)
	}
}

func TestADamagedRunStopsNoOtherAndKeepsEveryBuild(t *testing.T) {
	home := newHome(t)
	write(t, addRun(t, home, "a", record.Finished, true).Path("run.json"), "{")
	addRun(t, home, "b", record.Finished, true)
	write(t, home.Path("bin/bbbbbbbbbbbbbbbb/fedsub"), "x")
	age(t, home.Dir)
	plan, err := Find(t.Context(), home, Options{Depth: All})
	if err != nil || len(plan.Items) != 1 || plan.Items[0].Owner != "b" || !strings.Contains(fmt.Sprint(plan.Remarks), "run.json is damaged") {
		t.Errorf("got %+v, %v", plan, err)
	}
}
