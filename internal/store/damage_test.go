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
	"time"

	"github.com/fedsub/fedsub/internal/sys"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAWriteRenewsTheHeadsTime(t *testing.T) {
	cell := newCounter(t, sys.Real())
	lastYear := time.Now().AddDate(-1, 0, 0)
	check(t, os.Chtimes(filepath.Join(cell.dir, head{}.name()), lastYear, lastYear))
	v := must(cell.Update(increment))
	if changed := must(os.Stat(filepath.Join(cell.dir, v.head.name()))).ModTime(); changed.Before(lastYear.AddDate(0, 6, 0)) {
		t.Errorf("the head dates from %s", changed)
	}
}

func TestALostHeadComesBackAndNoUpdateIsLost(t *testing.T) {
	cell := newCounter(t, sys.Real())
	sleeper := must(cell.Update(increment))
	v := must(cell.Update(increment))
	check(t, os.Remove(filepath.Join(cell.dir, v.head.name())))
	if got := must(cell.Read()); got.head != v.head || *got.Value != 2 {
		t.Fatalf("read %d as %s", *got.Value, got.head.name())
	}
	check(t, os.Remove(filepath.Join(cell.dir, v.head.name())))
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			if _, err := cell.Update(increment); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	*sleeper.Value = 99
	if _, err := cell.Write(sleeper); !errors.Is(err, ErrConflict) || *must(cell.Read()).Value != 6 {
		t.Errorf("counted %d, and an old version's write gave %v", *must(cell.Read()).Value, err)
	}
}

func TestDamageThatLeavesDoubtIsReportedAndCanBeReplaced(t *testing.T) {
	for name, damage := range map[string]func(dir, head, value string) error{
		"a value cut short": func(_, _, value string) error { return os.Truncate(value, 0) },
		"no value":          func(_, _, value string) error { return os.Remove(value) },
		"no files":          func(_, head, value string) error { return errors.Join(os.Remove(head), os.Remove(value)) },
		"no folder":         func(dir, _, _ string) error { return os.RemoveAll(dir) },
		"a file for a folder": func(dir, _, _ string) error {
			return errors.Join(os.RemoveAll(dir), os.WriteFile(dir, nil, 0o600))
		},
		"no head, and a value cut short": func(_, head, value string) error {
			return errors.Join(os.Remove(head), os.Truncate(value, 0))
		},
		"no head, and two values": func(dir, head, _ string) error {
			return errors.Join(os.Remove(head), os.WriteFile(filepath.Join(dir, "1.rival.json"), []byte("5"), 0o600))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cell := newCounter(t, sys.Real())
			before := must(cell.Update(increment))
			check(t, damage(cell.dir, filepath.Join(cell.dir, before.head.name()), filepath.Join(cell.dir, before.head.file())))
			if _, err := cell.Inspect(); !errors.Is(err, ErrDamaged) {
				t.Fatalf("got %v", err)
			}
			check(t, cell.Replace(new(7)))
			after := must(cell.Read())
			if *after.Value != 7 || !after.Newer(before) || len(must(os.ReadDir(cell.dir))) != 2 {
				t.Errorf("read %d as %s, among %v", *after.Value, after.head.name(), after.names)
			}
		})
	}
}

// staleFS hides every value until this host changes something.
type staleFS struct {
	sys.FS
	stale bool
}

func (f *staleFS) ReadFile(path string) ([]byte, error) {
	if f.stale {
		return nil, fs.ErrNotExist
	}
	return f.FS.ReadFile(path)
}

func (f *staleFS) Create(path string, data []byte, perm fs.FileMode) error {
	f.stale = false
	return f.FS.Create(path, data, perm)
}

// unreadableFS fails every read of a file whose path holds a text.
type unreadableFS struct {
	sys.FS
	part string
}

func (f unreadableFS) ReadFile(path string) ([]byte, error) {
	if strings.Contains(path, f.part) {
		return nil, syscall.EIO
	}
	return f.FS.ReadFile(path)
}

func TestNeitherAStaleCacheNorAFailedReadIsDamage(t *testing.T) {
	cell := newCounter(t, sys.Real())
	must(cell.Update(increment))
	files := cell.sys.FS
	cell.sys.FS = &staleFS{FS: files, stale: true}
	if v, err := cell.Inspect(); err != nil || *v.Value != 1 {
		t.Errorf("behind a stale cache: %v", err)
	}
	cell.sys.FS = unreadableFS{FS: files}
	if _, err := cell.Inspect(); !errors.Is(err, syscall.EIO) || errors.Is(err, ErrDamaged) {
		t.Errorf("after a failed read: %v", err)
	}
}

func TestANameNeverPassesOverARunThatCannotBeRead(t *testing.T) {
	h := must(Create(sys.Real(), t.TempDir()))
	addRun(t, h, "net-aaaaa", "net", time.Hour)
	newer := addRun(t, h, "net-bbbbb", "net", 0)
	files := h.FS
	h.FS = unreadableFS{files, newer.ID}
	if r, err := h.Find("net"); !errors.Is(err, ErrNoRun) {
		t.Errorf("after a failed read: %v, %v", r, err)
	}
	h.FS = files
	check(t, os.Truncate(newer.Path("run.json"), 9))
	if r, err := h.Find("net"); !errors.Is(err, ErrNoRun) {
		t.Errorf("beside a damaged live run: %v, %v", r, err)
	}
	check(t, h.Retire(newer.ID, 0))
	if r, err := h.Find("net"); err != nil || r.ID != "net-aaaaa" {
		t.Errorf("beside a damaged run that was stopped: %v, %v", r, err)
	}
}

func TestARunThatHadJobsAndHasNoRecordIsDamaged(t *testing.T) {
	h := must(Create(sys.Real(), t.TempDir()))
	r := addRun(t, h, "net-aaaaa", "net", 0)
	check(t, os.Remove(r.Path("run.json")))
	if _, err := h.Find(r.ID); !errors.Is(err, ErrNoRun) {
		t.Errorf("without jobs: %v", err)
	}
	check(t, os.Mkdir(r.JobPath(1), 0o700))
	var damage *DamageError
	if _, err := h.Find("net"); !errors.As(err, &damage) || !strings.Contains(err.Error(), "`fedsub cancel net-aaaaa`") {
		t.Errorf("with a job: %v", err)
	}
}
