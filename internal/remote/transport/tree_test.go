package transport

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// wantTree compares a folder with a listing in the manner of ls -F.
func wantTree(t *testing.T, dir, want string) {
	t.Helper()
	var names []string
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, e fs.DirEntry, err error) error {
		if err != nil || name == "." || name == manifest {
			return err
		}
		info, err := e.Info()
		if e.IsDir() {
			name += "/"
		} else if err == nil && info.Mode()&0o100 != 0 {
			name += "*"
		}
		names = append(names, name)
		return err
	}))
	if got := strings.Join(names, " "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func populate(t *testing.T, dir, names string) {
	for name := range strings.FieldsSeq(names) {
		write(t, filepath.Join(dir, name), []byte(name))
	}
}

func gather(t *testing.T, base string, paths ...string) *Tree {
	t.Helper()
	tree, err := Gather(base, paths, LeftOut{})
	must(t, err)
	return tree
}

func TestMirrorPassesOverAFileThatWasJustDeleted(t *testing.T) {
	base, root := t.TempDir(), t.TempDir()
	populate(t, base, "src/a src/a.tmp")
	tree := gather(t, base, "src", "src/a")
	if tree.Size() != 14 {
		t.Errorf("the tree has %d bytes", tree.Size())
	}
	c, _, _ := connect(t, root, nil)
	must(t, errors.Join(os.Remove(filepath.Join(base, "src/a.tmp")), c.Mirror(t.Context(), tree, ".", nil)))
	wantTree(t, root, "src/ src/a")
}

func TestMirror(t *testing.T) {
	base, root, elsewhere := t.TempDir(), t.TempDir(), t.TempDir()
	at := func(name string) string { return filepath.Join(base, name) }
	populate(t, base, "run.sh private src/a src/old/b src/busy/c src/swap")
	write(t, filepath.Join(elsewhere, "big"), noise(2*blockSize))
	must(t, errors.Join(
		os.Chmod(at("run.sh"), 0o755), os.Mkdir(at("src/empty"), 0o700),
		os.Symlink(elsewhere, at("data")), os.Symlink(".", at("src/loop")), os.Symlink("nowhere", at("src/.#a")),
	))
	c, w, _ := connect(t, root, nil)
	paths, work := []string{"./run.sh", "src/", "data"}, filepath.Join(root, "work")
	must(t, c.Mirror(t.Context(), gather(t, base, paths...), "work", nil))
	wantTree(t, work, "data/ data/big run.sh* src/ src/a src/busy/ src/busy/c src/empty/ src/old/ src/old/b src/swap")

	populate(t, work, "result src/busy/result")
	must(t, errors.Join(os.RemoveAll(at("src/old")), os.RemoveAll(at("src/busy")), os.Remove(at("src/swap")), os.Chmod(at("run.sh"), 0o644)))
	populate(t, base, "src/swap/inner")
	write(t, at("src/a"), []byte("edit!"))
	before := w.passed.Load()
	c, w2, _ := connect(t, root, nil)
	must(t, c.Mirror(t.Context(), gather(t, base, paths...), "work", nil))
	wantTree(t, work, "data/ data/big result run.sh src/ src/a src/busy/ src/busy/result src/empty/ src/swap/ src/swap/inner")
	wantFile(t, filepath.Join(work, "src/a"), []byte("edit!"))
	if w2.passed.Load() > before/100 {
		t.Errorf("the second mirror moved %d bytes, the first %d", w2.passed.Load(), before)
	}

	for _, bad := range []string{"../x", "/etc", "absent"} {
		if _, err := Gather(base, []string{bad}, LeftOut{}); err == nil {
			t.Errorf("%s was accepted", bad)
		}
	}
	must(t, c.Mirror(t.Context(), gather(t, base), "work", nil))
	wantTree(t, work, "result src/ src/busy/ src/busy/result")
}

func TestPullTree(t *testing.T) {
	root, local := t.TempDir(), filepath.Join(t.TempDir(), "new")
	work := filepath.Join(root, "work")
	populate(t, work, "one other out/a out/deep/b out/\x1b[2J out/.fedsub-0.part")
	must(t, errors.Join(os.Symlink("a", filepath.Join(work, "out/link")), os.Mkdir(filepath.Join(work, "out/empty"), 0o700)))
	c, _, _ := connect(t, root, nil)
	paths := []string{"one", "out/", "out/a", "absent"}
	for _, tight := range []*Limits{{Bytes: 17, Files: 8}, {Bytes: 18, Files: 7}} {
		if _, err := c.PullTree(t.Context(), "work", paths, local, tight); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%+v: %v", tight, err)
		}
		wantAbsent(t, local)
	}
	got, err := c.PullTree(t.Context(), "work", paths, local, &Limits{Bytes: 18, Files: 8})
	must(t, err)
	if diff := cmp.Diff(Pulled{Missing: []string{"absent"}, Skipped: []string{"out/ [2J", "out/link"}}, got); diff != "" {
		t.Error(diff)
	}
	wantTree(t, local, "one out/ out/a out/deep/ out/deep/b out/empty/")
	wantFile(t, filepath.Join(local, "out/deep/b"), []byte("out/deep/b"))
}

func TestLimitsHoldOverRepeatedFetches(t *testing.T) {
	for _, limits := range []*Limits{{Bytes: 9, Files: 99}, {Bytes: 99, Files: 2}} {
		root, local := t.TempDir(), t.TempDir()
		populate(t, root, "out/a")
		c, _, _ := connect(t, root, nil)
		fetch := func() error {
			_, err := c.PullTree(t.Context(), "", []string{"out"}, local, limits)
			return err
		}
		must(t, errors.Join(fetch(), fetch(), os.Rename(filepath.Join(root, "out/a"), filepath.Join(root, "out/b"))))
		if err := fetch(); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%+v: %v", limits, err)
		}
		wantTree(t, local, "out/ out/a")
	}
}

func TestAListingSpansPages(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, strings.Repeat(strings.Repeat("d", 200)+"/", 3))
	const files = pageWeight/600 + 100
	for i := range files {
		write(t, filepath.Join(dir, fmt.Sprint(i)), nil)
	}
	c, _, _ := connect(t, root, nil)
	plan := treePlan{limits: &Limits{Files: files + 3}, seen: map[string]bool{}}
	must(t, c.listInto(t.Context(), &plan, "."))
	if len(plan.entries) != files+3 {
		t.Errorf("listed %d of %d files and folders", len(plan.entries), files+3)
	}
}

func TestAHostileListingWritesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		entries []entry
		endless bool
	}{
		"parent":        {entries: []entry{{Name: "../train.py"}}},
		"absolute":      {entries: []entry{{Name: "/file"}}},
		"partial file":  {entries: []entry{{Name: ".fedsub-0.part"}}},
		"negative size": {entries: []entry{{Name: "a", Size: -99}, {Name: "b", Size: 150}}},
		"overflow":      {entries: []entry{{Name: "a", Size: 1}, {Name: "b", Size: 1<<63 - 1}}},
		"deep":          {entries: []entry{{Name: strings.Repeat("d/", 20) + "d", Dir: true}}},
		"repeats":       {entries: []entry{{Name: "a"}}, endless: true},
		"empty pages":   {endless: true},
		"grows":         {entries: []entry{{Name: "a", Size: 1}}},
		"through link":  {entries: []entry{{Name: "link/d", Dir: true}}},
	} {
		far := impostor(t, func(r request) answer {
			if r.Op != opList {
				return answer{Found: true, Size: 50, data: make([]byte, r.Size)}
			}
			a := answer{More: c.endless}
			for _, e := range c.entries {
				line, _ := json.Marshal(e)
				a.data = append(append(a.data, line...), '\n')
			}
			return a
		})
		top := t.TempDir()
		must(t, errors.Join(os.MkdirAll(filepath.Join(top, "local/out"), 0o700), os.Symlink(top, filepath.Join(top, "local/out/link"))))
		if _, err := far.PullTree(t.Context(), "", []string{"out"}, filepath.Join(top, "local"), &Limits{Bytes: 100, Files: 10}); err == nil {
			t.Errorf("%s was accepted", name)
		}
		wantTree(t, top, "local/ local/out/ local/out/link*")
	}
}

func TestMirrorClearsWhatACommandLeftInItsWay(t *testing.T) {
	base, root, elsewhere := t.TempDir(), t.TempDir(), t.TempDir()
	populate(t, base, "data/a gone/b model/c note caf\xe9")
	c, _, _ := connect(t, root, nil)
	must(t, c.Mirror(t.Context(), gather(t, base, "."), ".", nil))
	for _, name := range []string{"data", "gone", "note"} {
		must(t, os.RemoveAll(filepath.Join(root, name)))
	}
	populate(t, root, "gone model/cache/c note/d")
	must(t, errors.Join(
		os.Symlink(elsewhere, filepath.Join(root, "data")), os.Chmod(filepath.Join(root, "model/cache"), 0o500),
		os.RemoveAll(filepath.Join(base, "model")), os.RemoveAll(filepath.Join(base, "gone")),
	))
	populate(t, base, "model")
	must(t, c.Mirror(t.Context(), gather(t, base, "."), ".", nil))
	wantTree(t, root, "caf\xe9 data/ data/a model note")
	wantTree(t, elsewhere, "")
}

func TestTheNextMirrorRemovesWhatExtendAdded(t *testing.T) {
	base, root := t.TempDir(), t.TempDir()
	c, _, _ := connect(t, root, nil)
	write(t, base+"/code", []byte("code"))
	shard := NewTree()
	must(t, shard.Add(write(t, t.TempDir()+"/elsewhere", []byte("shard")), "data/part", LeftOut{}))
	must(t, c.Mirror(t.Context(), gather(t, base, "code"), ".", nil))
	must(t, c.Extend(t.Context(), shard, ".", nil))
	for _, name := range []string{"code", "data/part"} {
		_, err := os.Stat(filepath.Join(root, name))
		must(t, err)
	}
	must(t, c.Mirror(t.Context(), gather(t, base, "code"), ".", nil))
	if left, _ := filepath.Glob(root + "/[a-z]*"); len(left) != 1 {
		t.Errorf("left: %v", left)
	}
}

func TestATreeOverItsLimitsIsFetchedSmallestFirst(t *testing.T) {
	root := t.TempDir()
	c, _, _ := connect(t, root, nil)
	for name, size := range map[string]int{"out/a": 900, "out/b": 500, "out/c": 40, "score": 5} {
		write(t, filepath.Join(root, name), noise(size))
	}
	for i := range 20 {
		write(t, fmt.Sprint(root, "/many/", i), noise(100))
	}
	for _, test := range []struct {
		paths     string
		unchosen  int
		got, left string
	}{
		{"out score", 0, "out/b out/c score", "out/a"},
		{"out score", 1, "out/c score", "out/a out/b"},
		{"many score", 0, "many/0 many/1 many/10 many/11 score", "many many/14 many/13 many/12"},
	} {
		local := t.TempDir()
		limits := &Limits{Bytes: 1000, Files: 7, Choose: func(sizes []int64) (int, error) { return len(sizes) - test.unchosen, nil }}
		if strings.HasPrefix(test.paths, "many") {
			limits.Bytes = 450
		}
		pulled, err := c.PullTree(t.Context(), ".", strings.Fields(test.paths), local, limits)
		must(t, err)
		inFolders, _ := fs.Glob(os.DirFS(local), "*/*")
		score, _ := fs.Glob(os.DirFS(local), "score")
		if got, left := strings.Join(append(inFolders, score...), " "), strings.Join(pulled.Left, " "); got != test.got || left != test.left {
			t.Errorf("%+v: got %q, and left %q", test, got, left)
		}
	}
}
