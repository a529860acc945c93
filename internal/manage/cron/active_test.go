package cron

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// failingFS fails every read of a path that holds a text.
type failingFS struct {
	sys.FS
	text string
}

func (f failingFS) ReadFile(path string) ([]byte, error) {
	if strings.Contains(path, f.text) {
		return nil, syscall.EIO
	}
	return f.FS.ReadFile(path)
}

func (f failingFS) List(dir string) ([]string, error) {
	if strings.Contains(dir, f.text) {
		return nil, syscall.EIO
	}
	return f.FS.List(dir)
}

func TestARunThatCannotBeReadMayRentAndHaveFerries(t *testing.T) {
	for _, c := range []struct {
		fails              string
		rentUnknown, stays bool
	}{
		{"nothing", false, false},
		{"/active", true, true},
		{"job-1/run.json", true, true},
		{"job-1/state", false, true},
	} {
		home, err := store.Create(sys.Real(), t.TempDir())
		must(t, err)
		r := &store.Run{Run: record.Run{ID: "job-1", Spec: spec.Spec{Groups: []spec.Group{{Name: "main"}}}}}
		must(t, home.Add(r, nil, func(*record.State) error { return nil }))
		home.FS = failingFS{home.FS, c.fails}
		if renting, err := Renting(home); renting || errors.Is(err, syscall.EIO) != c.rentUnknown {
			t.Errorf("with %s failing, Renting gives %v, %v", c.fails, renting, err)
		}
		if got := mayHaveFerries(home); got != c.stays {
			t.Errorf("with %s failing, mayHaveFerries gives %v", c.fails, got)
		}
	}
}

func TestFailedReadsAreReportedAsUnknown(t *testing.T) {
	u := newUser(t)
	must(t, u.installJob(time.Hour))
	healthy := u.Home.FS
	for fails, want := range map[string]string{
		"cron/" + currentJobFolder: "cannot tell whether the next job is queued",
		"last.json":                "cannot tell when the last tick came",
	} {
		u.Home.FS = failingFS{healthy, fails}
		s, err := Inspect(t.Context(), u.App, NodeTest)
		must(t, err)
		if got := s.Problems[len(s.Problems)-1].What; !strings.HasPrefix(got, want) {
			t.Errorf("with %s failing, the problems are %v", fails, s.Problems)
		}
	}

	u.Home.FS = failingFS{healthy, "cron/" + currentJobFolder}
	if _, err := Remove(t.Context(), u.App); !errors.Is(err, syscall.EIO) {
		t.Errorf("Remove gave %v, though it could not stop the chain", err)
	}

	u.Home.FS = healthy
	must(t, os.WriteFile(u.Home.Path("cron.json"), []byte("{"), 0o600))
	if problems := Overdue(u.App); len(problems) != 1 {
		t.Errorf("with a damaged record, Overdue gives %v", problems)
	}
}
