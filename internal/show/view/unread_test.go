package view

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/sys"
)

// failingFS cannot list the folders whose path ends in a text.
type failingFS struct {
	sys.FS
	suffix string
}

func (f failingFS) List(dir string) ([]string, error) {
	if strings.HasSuffix(dir, f.suffix) {
		return nil, syscall.EIO
	}
	return f.FS.List(dir)
}

func TestALoadThatCannotBeReadIsNotIdle(t *testing.T) {
	for _, folder := range []string{"/active", "/state"} {
		w := newWorld(t, "")
		w.Home.FS = failingFS{w.Home.FS, folder}
		if _, err := ReadLoad(w.Home); !errors.Is(err, syscall.EIO) {
			t.Errorf("with %s failing, got %v", folder, err)
		}
	}
}

func TestAnInboxThatCannotBeReadIsNotFull(t *testing.T) {
	w := newWorld(t, "count: 3\nfederate: {rounds: 2}")
	w.Home.FS = failingFS{w.Home.FS, "/inbox"}
	status, err := Read(w.Run)
	w.must(err)
	if status.Reported != 0 || len(status.Troubles) != 1 {
		t.Errorf("%d have reported, and the troubles are %q", status.Reported, status.Troubles)
	}
}

func TestEntriesSurviveAFailedReadOfTheJournal(t *testing.T) {
	w := newWorld(t, "")
	w.must(w.Home.FS.Append(w.Path("journal", "host.jsonl"), []byte(`{"n":1,"time":"2030-01-01T00:00:00Z","text":"first"}`+"\n")))
	state, healthy := &record.State{LastEntry: 1}, w.Home.FS
	var j journal
	w.Home.FS = failingFS{healthy, "/journal"}
	if _, err := j.next(w.Run, state); !errors.Is(err, syscall.EIO) {
		t.Errorf("got %v", err)
	}
	w.Home.FS = healthy
	if entries, err := j.next(w.Run, state); err != nil || len(entries) != 1 {
		t.Errorf("afterwards got %v, %v", entries, err)
	}
}
