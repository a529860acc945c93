package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/sys"
)

func newCounter(t *testing.T, s sys.System) Cell[int] {
	t.Helper()
	cell := NewCell[int](s, filepath.Join(t.TempDir(), "cell"))
	if err := cell.Init(); err != nil {
		t.Fatal(err)
	}
	return cell
}

func increment(n *int) error { *n++; return nil }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestRacingUpdatesAllCountAndLeaveTwoFiles(t *testing.T) {
	cell := newCounter(t, sys.Real())
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 10 {
				if _, err := cell.Update(increment); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	if got, files := *must(cell.Read()).Value, must(os.ReadDir(cell.dir)); got != 80 || len(files) != 2 {
		t.Errorf("counted %d, in %v", got, files)
	}
}

func TestAWriterThatSleptFails(t *testing.T) {
	for later := 1; later <= 4; later++ {
		cell := newCounter(t, sys.Real())
		sleeper := must(cell.Read())
		for range later {
			must(cell.Update(increment))
		}
		*sleeper.Value = 99
		if _, err := cell.Write(sleeper); !errors.Is(err, ErrConflict) || *must(cell.Read()).Value != later {
			t.Errorf("after %d commits: %v", later, err)
		}
	}
}

// echoingFS carries out every rename and link twice, as NFS does when an answer is lost.
type echoingFS struct{ sys.FS }

func (f echoingFS) Rename(from, to string) error {
	if strings.Contains(to, "head.") {
		_ = f.FS.Rename(from, to)
	}
	return f.FS.Rename(from, to)
}

func (f echoingFS) Link(from, to string) error {
	_ = f.FS.Link(from, to)
	return f.FS.Link(from, to)
}

func TestARepeatedRequestCountsOnce(t *testing.T) {
	s := sys.Real()
	s.FS = echoingFS{s.FS}
	cell := newCounter(t, s)
	if v, err := cell.Update(increment); err != nil || *v.Value != 1 || *must(cell.Read()).Value != 1 {
		t.Errorf("got %d, %v", *v.Value, err)
	}
	path := filepath.Join(t.TempDir(), "record")
	if err := Publish(s, path, []byte("first")); err != nil {
		t.Error(err)
	}
	if err := Publish(s, path, []byte("second")); !errors.Is(err, fs.ErrExist) || string(must(os.ReadFile(path))) != "first" {
		t.Errorf("a second publisher: %v", err)
	}
}

type fullFS struct{ sys.FS }

func (fullFS) Create(string, []byte, fs.FileMode) error { return syscall.ENOSPC }

func TestAFullDiskKeepsTheLastValue(t *testing.T) {
	cell := newCounter(t, sys.Real())
	must(cell.Update(increment))
	cell.sys.FS = fullFS{cell.sys.FS}
	if _, err := cell.Update(increment); !sys.Full(err) || *must(cell.Read()).Value != 1 {
		t.Errorf("got %v", err)
	}
}

func TestDamageIsReportedAndNeverReadAsAValue(t *testing.T) {
	cell := newCounter(t, sys.Real())
	v := must(cell.Update(increment))
	if err := os.WriteFile(filepath.Join(cell.dir, v.head.file()), []byte("7"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := cell.Read(); !errors.Is(err, ErrDamaged) {
		t.Fatalf("got %v", err)
	}
	if err := cell.Reset(); err != nil || *must(cell.Read()).Value != 0 {
		t.Errorf("after Reset: %v", err)
	}
}
