package codesnapshot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/spec"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(text), 0o755))
	}
}

func read(dir, name string) string {
	data, _ := os.ReadFile(dir + "/" + name)
	return string(data)
}

// project makes a folder with these files, and returns the spec in it and a place for its copy.
func project(t *testing.T, keys string, files map[string]string) (s *spec.Spec, root string) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "repo", "project")
	must(t, os.MkdirAll(dir, 0o755))
	write(t, dir, files)
	specs, err := spec.Parse("job.yaml", []byte("command: x\nsnapshot: true\n"+keys), dir, spec.Options{})
	must(t, err)
	return &specs[0], filepath.Join(t.TempDir(), "code", "one")
}

func take(t *testing.T, s *spec.Spec, root string, private ...string) Summary {
	t.Helper()
	summary, err := Take(t.Context(), s, root, private)
	must(t, err)
	Use(s, root, summary.Dir)
	return summary
}

func TestWhatIsCopiedLinkedAndLeftOut(t *testing.T) {
	const copied, linked, omitted = "old", "new", ""
	want := map[string]string{
		"train.py": copied, "pkg/model.py": copied, "pkg/keep.log": copied, "pkg/data/x": copied, "odd \xff\n": copied,
		"data/x": linked, "run.log": linked, "pkg/local.cfg": linked, "by-repo.bin": linked, "results/a": linked,
		".env": linked, "certs/a.pem": linked, "venv/pyvenv.cfg": linked, "../outside/x": linked, "../../top": linked,
		"scratch/work/x": linked,
		"../.git/HEAD":   omitted, "pkg/.git": omitted, ".ssh/id": omitted, "pkg/__pycache__/m.pyc": omitted, "state/env": omitted,
	}
	files := map[string]string{}
	for name := range want {
		files[name] = "old"
	}
	s, root := project(t, "outputs: results\ngroups: {a: {}, b: {workdir: scratch/work}}", files)
	write(t, s.Dir, map[string]string{
		".gitignore": "\uFEFF/data/\r\n# train.py\r\n*.log\r\nscratch\r\n", "pkg/.gitignore": "!keep.log\nlocal.cfg", "../.gitignore": "*.bin",
	})
	for name, target := range map[string]string{"near": "pkg", "absolute": s.Dir + "/train.py", "far": "../outside", "loop": "."} {
		must(t, os.Symlink(target, filepath.Join(s.Dir, name)))
	}
	must(t, syscall.Mkfifo(filepath.Join(s.Dir, "pipe"), 0o600))
	take(t, s, root, filepath.Join(s.Dir, "state"))
	for name := range files {
		write(t, s.Dir, map[string]string{name: "new"})
	}
	want["near/model.py"], want["absolute"], want["far/x"], want["scratch/work/../../train.py"] = copied, copied, linked, copied
	got := map[string]string{}
	for name := range want {
		got[name] = read(s.CodeDir(), name)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if info, err := os.Stat(filepath.Join(s.Groups[0].Workdir, "train.py")); err != nil || info.Mode()&0o100 == 0 {
		t.Errorf("train.py cannot be run: %v", err)
	}
	if written, err := Written(root, 5); err != nil || len(written) > 0 {
		t.Errorf("an untouched copy has %q: %v", written, err)
	}
	must(t, Remove(root))
	if read(s.Dir, "data/x") != "new" {
		t.Error("removing the copy reached the project")
	}
}

func TestARepositoryThatIgnoresTheWholeProjectIsPassedOver(t *testing.T) {
	s, root := project(t, "", map[string]string{"../.git/HEAD": "", "../.gitignore": "*", "train.py": ""})
	if summary := take(t, s, root); summary.Files != 1 {
		t.Errorf("copied %d files", summary.Files)
	}
}

func writeSparse(t *testing.T, dir, name string, size int64) {
	t.Helper()
	write(t, dir, map[string]string{name: ""})
	must(t, os.Truncate(filepath.Join(dir, name), size))
}

func TestLargeDataStaysInPlace(t *testing.T) {
	s, root := project(t, "", map[string]string{"train.py": "x"})
	writeSparse(t, s.Dir, "weights.pt", largeFileBytes+1)
	for i := range largeFolderEntries + 1 {
		write(t, s.Dir, map[string]string{fmt.Sprint("images/", i): "image"})
	}
	summary := take(t, s, root)
	if diff := cmp.Diff(Summary{Dir: summary.Dir, Files: 1, Bytes: 1, Large: []string{"images/", "weights.pt"}}, summary); diff != "" {
		t.Error(diff)
	}
	if read(summary.Dir, "images/7") != "image" {
		t.Error("the data cannot be reached")
	}
}

func TestTooMuchIsRefusedByName(t *testing.T) {
	s, root := project(t, "", map[string]string{"a/train.py": ""})
	for i := range maxBytes/largeFileBytes + 1 {
		writeSparse(t, s.Dir, fmt.Sprint("shards/", i), largeFileBytes)
	}
	_, err := Take(t.Context(), s, root, nil)
	if err == nil || !strings.Contains(err.Error(), filepath.Join(s.Dir, "shards")+"; list data in .gitignore") || exists(root) {
		t.Errorf("got %v", err)
	}
}

func TestAnInterruptStopsPlanningAndCopying(t *testing.T) {
	s, root := project(t, "", map[string]string{"train.py": ""})
	p, err := makePlan(t.Context(), s, nil)
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Take(ctx, s, root, nil); !errors.Is(err, context.Canceled) || exists(root) {
		t.Errorf("planning: %v", err)
	}
	if err := carryOut(ctx, p, root); !errors.Is(err, context.Canceled) {
		t.Errorf("copying: %v", err)
	}
}

func TestOutputsReachTheProjectAndOtherFilesAreNamed(t *testing.T) {
	s, root := project(t, "outputs: [made/, later, deep/model.pt, replaced, newer]", map[string]string{"replaced": "old", "notes": "old"})
	dir := take(t, s, root).Dir
	must(t, os.Remove(filepath.Join(dir, "replaced")))
	outputs := map[string]string{"made/a": "1", "later/sub/b": "2", "deep/model.pt": "3", "replaced": "4"}
	write(t, dir, outputs)
	write(t, dir, map[string]string{"newer": "stale", "stray": "", "notes": "edited", "../beside": "", "__pycache__/a.pyc": ""})
	must(t, os.Symlink("sub", filepath.Join(dir, "later/latest")))
	write(t, s.Dir, map[string]string{"newer": "fetched", "later/remote": "5"})
	must(t, os.Chtimes(filepath.Join(s.Dir, "newer"), time.Time{}, time.Now().Add(time.Hour)))
	if read(s.Dir, "made/a") != "1" {
		t.Error("a folder of outputs is not written straight to the project")
	}

	must(t, DeliverOutputs(t.Context(), s, &s.Groups[0]))
	outputs["later/latest/b"], outputs["newer"], outputs["notes"] = "2", "fetched", "old"
	for name, want := range outputs {
		if got := read(s.Dir, name); got != want {
			t.Errorf("the project's %s holds %q, want %q", name, got, want)
		}
	}
	must(t, LinkOutputs(s))
	if read(dir, "later/remote") != "5" {
		t.Error("an output that was fetched to the project is not seen in the copy")
	}
	written, err := Written(root, 10)
	must(t, err)
	if diff := cmp.Diff([]string{filepath.Join(dir, "../beside"), dir + "/newer", dir + "/notes", dir + "/stray"}, written); diff != "" {
		t.Error(diff)
	}
}

func TestAWorkdirOutsideTheProjectIsRefused(t *testing.T) {
	_, err := spec.Parse("job.yaml", []byte("{command: x, snapshot: true, workdir: ..}"), t.TempDir(), spec.Options{})
	if err == nil || !strings.Contains(err.Error(), "all that snapshot copies") {
		t.Errorf("got %v", err)
	}
}
