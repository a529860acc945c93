package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/sys"
)

// steppedFS calls before ahead of each call, and fails the call if that does.
type steppedFS struct {
	sys.FS
	before func() error
}

func (f steppedFS) do(call func() error) error {
	if err := f.before(); err != nil {
		return err
	}
	return call()
}

func (f steppedFS) Create(path string, data []byte, perm fs.FileMode) error {
	return f.do(func() error { return f.FS.Create(path, data, perm) })
}

func (f steppedFS) Mkdir(path string, perm fs.FileMode) error {
	return f.do(func() error { return f.FS.Mkdir(path, perm) })
}

func (f steppedFS) Rename(from, to string) error {
	return f.do(func() error { return f.FS.Rename(from, to) })
}

func (f steppedFS) Remove(path string) error {
	return f.do(func() error { return f.FS.Remove(path) })
}

func (f steppedFS) List(dir string) ([]string, error) {
	if err := f.before(); err != nil {
		return nil, err
	}
	return f.FS.List(dir)
}

func (f steppedFS) ReadFile(path string) ([]byte, error) {
	if err := f.before(); err != nil {
		return nil, err
	}
	return f.FS.ReadFile(path)
}

// packable is an ended run of two workers, of which the second never started.
type packable struct {
	*Run
	t      *testing.T
	loose  map[string]string
	result record.Workers
}

var firstWorker = record.WorkerID{Group: "main"}

func newPackable(t *testing.T) *packable {
	t.Helper()
	home, err := Create(sys.Real(), t.TempDir())
	p := &packable{t: t, Run: &Run{Run: record.Run{ID: "a", Spec: spec.Spec{Backend: spec.Local, Groups: []spec.Group{{Name: "main", Count: 2}}}}}}
	p.must(err)
	p.must(home.Add(p.Run, nil, func(s *record.State) error {
		s.Phase, s.Clean = record.Errored, true
		return nil
	}))
	p.addAttempt()
	p.must(os.Mkdir(p.JobPath(1), 0o700))
	p.must(os.WriteFile(p.JobLog(1), []byte("job\n"), 0o600))
	p.must(os.WriteFile(p.Log(firstWorker, 1), []byte("out\r\x00put"), 0o600))
	p.remember()
	return p
}

func (p *packable) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *packable) addAttempt() {
	_, err := p.Worker(firstWorker).Update(func(w *record.Worker) error {
		w.Attempts = append(w.Attempts, &record.Attempt{N: len(w.Attempts) + 1, Cause: record.Failed})
		return nil
	})
	p.must(err)
}

// remember notes what the run holds while it is not packed.
func (p *packable) remember() {
	var err error
	p.loose = p.tree()
	p.result, err = p.ReadWorkers()
	p.must(err)
}

// tree reads all of the run but its state, and but what a packer that lost has left of its scratch folder.
func (p *packable) tree() map[string]string {
	tree := map[string]string{}
	p.must(filepath.WalkDir(p.Path(), func(path string, entry fs.DirEntry, err error) error {
		if path == p.Path("state") || IsPackingFolder(filepath.Base(path)) {
			return fs.SkipDir
		}
		data, _ := os.ReadFile(path) // a folder counts as empty
		tree[strings.TrimPrefix(path, p.Path())] = string(data)
		return err
	}))
	return tree
}

func (p *packable) state() *record.State {
	v, err := p.State().Read()
	p.must(err)
	return v.Value
}

// reopened is the run as a new process has it.
func (p *packable) reopened() *Run {
	r, err := p.Home.Run(p.ID)
	p.must(err)
	return r
}

func (p *packable) pack()   { p.must(p.reopened().Pack(p.t.Context(), p.state())) }
func (p *packable) unpack() { p.must(p.reopened().Unpack(p.t.Context(), p.state())) }

// atCall returns the run for a process in which act comes before the nth call, and before all later ones if
// it fails. reached reports whether the process has got that far.
func (p *packable) atCall(n int, act func() error) (r *Run, reached func() bool) {
	system, calls := sys.Real(), 0
	var failure error
	system.FS = steppedFS{system.FS, func() error {
		calls++
		if calls == n {
			failure = act()
		}
		return failure
	}}
	r = p.reopened()
	r.Home = &Home{System: system, Dir: p.Home.Dir, Installation: p.Home.Installation}
	return r, func() bool { return calls >= n }
}

func (p *packable) checkReads(r *Run) {
	p.t.Helper()
	workers, err := r.ReadWorkers()
	p.must(err)
	if diff := cmp.Diff(p.result, workers); diff != "" {
		p.t.Fatal(diff)
	}
	logs, err := r.ListPackable("logs")
	p.must(err)
	if !slices.Equal(logs, []string{"main.0.1.log"}) {
		p.t.Fatalf("the logs are %v", logs)
	}
}

// checkSafe checks what must hold at every instant.
func (p *packable) checkSafe() {
	p.t.Helper()
	p.checkReads(p.reopened())
	tree := p.tree()
	for _, path := range []string{p.Log(firstWorker, 1), p.JobLog(1)} {
		name := strings.TrimPrefix(path, p.Path())
		got, isLoose := tree[name]
		if !isLoose {
			content, pack, err := OpenPacked(path)
			p.must(err)
			data, err := io.ReadAll(content)
			p.must(errors.Join(err, pack.Close()))
			got = string(data)
		}
		if got != p.loose[name] {
			p.t.Fatalf("%s holds %q", name, got)
		}
	}
	for _, folder := range PackedFolders {
		_, isLoose := tree["/"+folder]
		olderBuildOpens := strings.Contains(tree["/run.json"], `"format": 1`)
		if !isLoose && (olderBuildOpens || p.state().Packer == "") {
			p.t.Fatalf("%s is gone, with a state of %+v and\n%s", folder, p.state(), tree["/run.json"][:60])
		}
	}
	if format := p.reopened().Format; format != 1 {
		p.t.Fatalf("this build takes it for format %d", format)
	}
}

func (p *packable) checkUnpacked() {
	p.t.Helper()
	if diff := cmp.Diff(p.loose, p.tree()); diff != "" || p.state().Packer != "" {
		p.t.Fatalf("the packer is %q, and the files differ:\n%s", p.state().Packer, diff)
	}
}

func (p *packable) checkPacked() {
	p.t.Helper()
	p.checkSafe()
	names, err := p.Home.FS.List(p.Path())
	p.must(err)
	if !slices.Equal(names, []string{"data", "env", "journal", PackFile, "run.json", "state"}) {
		p.t.Fatalf("a packed run has %v", names)
	}
}

// forEachCall runs try with the number of each call in turn, until it reports that there are no more.
func forEachCall(t *testing.T, try func(p *packable, n int) (reached bool)) {
	t.Helper()
	n := 0
	for reached := true; reached && !t.Failed(); {
		n++
		t.Run(fmt.Sprint(n), func(t *testing.T) { reached = try(newPackable(t), n) })
	}
	if n < 5 {
		t.Errorf("only %d calls were tried", n)
	}
}

func TestAPackerMayBeKilledAtAnyCall(t *testing.T) {
	t.Parallel()
	kill := func() error { return syscall.EIO }
	for _, killed := range []string{"pack", "unpack"} {
		for _, next := range []string{"pack", "unpack"} {
			t.Run(killed+" then "+next, func(t *testing.T) {
				forEachCall(t, func(p *packable, n int) bool {
					if killed == "unpack" {
						p.pack()
					}
					r, reached := p.atCall(n, kill)
					if killed == "pack" {
						_ = r.Pack(t.Context(), p.state())
					} else {
						_ = r.Unpack(t.Context(), p.state())
					}
					p.checkSafe()
					if next == "pack" {
						p.pack()
						p.checkPacked()
					}
					p.unpack()
					p.checkUnpacked()
					return reached()
				})
			})
		}
	}
}

func TestAPackerThatSleptThroughAResumeChangesNothing(t *testing.T) {
	t.Parallel()
	for _, sleeper := range []string{"pack", "unpack"} {
		t.Run(sleeper, func(t *testing.T) {
			forEachCall(t, func(p *packable, n int) bool {
				if sleeper == "unpack" {
					p.pack()
				}
				r, reached := p.atCall(n, func() error {
					p.unpack()
					p.checkUnpacked()
					_, err := p.Change(func(s *record.State) error {
						s.Life, s.Phase, s.Clean = 1, record.Running, false
						return nil
					})
					p.must(err)
					p.addAttempt()
					p.remember()
					return nil
				})
				if sleeper == "pack" {
					_ = r.Pack(t.Context(), p.state())
				} else {
					_ = r.Unpack(t.Context(), p.state())
				}
				if reached() {
					p.checkUnpacked()
				}
				return reached()
			})
		})
	}
}

func TestAReaderNeverNoticesPackingOrUnpacking(t *testing.T) {
	t.Parallel()
	for _, packedAtFirst := range []bool{false, true} {
		forEachCall(t, func(p *packable, n int) bool {
			change := p.pack
			if packedAtFirst {
				p.pack()
				change = p.unpack
			}
			r, reached := p.atCall(n, func() error {
				change()
				return nil
			})
			p.checkReads(r)
			return reached()
		})
	}
}

func TestPackingOnAFullDiskLeavesTheRunAsItWas(t *testing.T) {
	p := newPackable(t)
	r := p.reopened()
	r.Home = &Home{System: sys.Real(), Dir: p.Home.Dir}
	r.Home.FS = noRoomForPack{r.Home.FS}
	if err := r.Pack(t.Context(), p.state()); !sys.Full(err) {
		t.Errorf("got %v", err)
	}
	p.checkUnpacked()
}

type noRoomForPack struct{ sys.FS }

func (f noRoomForPack) Create(path string, data []byte, perm fs.FileMode) error {
	if filepath.Base(path) == PackFile {
		return syscall.EDQUOT
	}
	return f.FS.Create(path, data, perm)
}

func TestADamagedPackIsNeverAnEmptyOne(t *testing.T) {
	for name, damage := range map[string]func(path string) error{
		"cut short": func(path string) error { return os.Truncate(path, 100) },
		"purged":    os.Remove,
	} {
		t.Run(name, func(t *testing.T) {
			p := newPackable(t)
			p.pack()
			p.must(damage(p.Path(PackFile)))
			if _, err := p.ReadWorkers(); err == nil {
				t.Error("the workers were read")
			}
			if err := p.reopened().Unpack(t.Context(), p.state()); !errors.Is(err, ErrDamaged) || p.state().Packer == "" {
				t.Errorf("unpacking gave %v, and the packer is %q", err, p.state().Packer)
			}
		})
	}
}

func TestAPackedRunWithoutItsRecordIsDamaged(t *testing.T) {
	p := newPackable(t)
	p.pack()
	p.must(os.Remove(p.Path("run.json")))
	if _, err := p.Home.RunOrDamage(p.ID); !errors.Is(err, ErrRecordLost) {
		t.Errorf("got %v", err)
	}
}

// An absent cell of such a group means that the rank has never started.
func TestAPackedRankOfAGroupWithSlotsHasStarted(t *testing.T) {
	t.Parallel()
	forEachCall(t, func(p *packable, n int) bool {
		p.must(os.RemoveAll(p.Path("workers", "main.1")))
		p.pack()
		r, reached := p.atCall(n, func() error {
			p.unpack()
			return nil
		})
		r.Spec.Groups[0].Slots = true
		workers, err := r.ReadWorkers()
		p.must(err)
		unstarted, err := r.Worker(record.WorkerID{Group: "main", Rank: 1}).Read()
		p.must(err)
		if len(workers[firstWorker].Attempts) != 1 || len(unstarted.Value.Attempts) != 0 {
			t.Errorf("with call %d, the ranks have %+v and %+v", n, workers[firstWorker], unstarted.Value)
		}
		return reached()
	})
}
