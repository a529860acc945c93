package gc

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/sys"
)

// failingFS fails its nth read, and no other.
type failingFS struct {
	sys.FS
	reads, nth int
}

func (f *failingFS) fails() bool {
	f.reads++
	return f.reads == f.nth
}

func (f *failingFS) List(dir string) ([]string, error) {
	if f.fails() {
		return nil, syscall.EIO
	}
	return f.FS.List(dir)
}

func (f *failingFS) ReadFile(path string) ([]byte, error) {
	if f.fails() {
		return nil, syscall.EIO
	}
	return f.FS.ReadFile(path)
}

func TestAFailedReadIsReportedAndFreesNothing(t *testing.T) {
	home := newHome(t)
	live := addRun(t, home, "live", record.Running, false)
	must(t, os.Remove(addRun(t, home, "lost", record.Aborted, true).Path("run.json")))
	for _, path := range []string{live.Agent(), home.Path("runs/lost/jobs/1/job.log"), home.Path("runs/mine/thesis.tex"), home.Path("bin/cccccccccccccccc/fedsub")} {
		write(t, path, "x")
	}
	write(t, home.Path("cron.json"), "cccccccccccccccc")
	age(t, home.Dir)
	files := home.FS
	for nth := 1; ; nth++ {
		failing := &failingFS{FS: files, nth: nth}
		home.FS = failing
		plan, err := Find(t.Context(), home, Options{Depth: All})
		failed := failing.reads >= nth
		if len(plan.Items) > 0 || errors.Is(err, syscall.EIO) != failed {
			t.Errorf("with read %d failing, gc would free %+v, and reports %v", nth, plan.Items, err)
		}
		if !failed {
			return
		}
	}
}

func TestASubmitWhoseRecordAppearsIsNotRemoved(t *testing.T) {
	home := newHome(t)
	r := addRun(t, home, "a", record.Running, false)
	must(t, os.RemoveAll(r.Data())) // a run that has just been submitted has done no work
	hidden := home.Path("hidden")
	must(t, os.Rename(r.Path("run.json"), hidden))
	age(t, home.Dir)
	plan, err := Find(t.Context(), home, Options{})
	must(t, err)
	// The record was only hidden, as by a stale cache, so the folder's time is as it was.
	folder, err := os.Stat(r.Path())
	must(t, err)
	must(t, os.Rename(hidden, r.Path("run.json")))
	must(t, os.Chtimes(r.Path(), folder.ModTime(), folder.ModTime()))
	for _, item := range plan.Items {
		if item.Free() == nil {
			t.Errorf("%s was freed", item.Owner)
		}
	}
	if len(plan.Items) == 0 {
		t.Error("the run was not taken for a submit that was cut short")
	}
}
