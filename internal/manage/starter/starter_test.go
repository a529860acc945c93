package starter

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func same(t *testing.T, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

// start writes a project and loads its spec.
func start(t *testing.T, kind string, site Site) spec.Spec {
	t.Helper()
	files, err := Files(kind, "", site)
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	for _, file := range files {
		if err := os.WriteFile(filepath.Join(dir, file.Name), file.Data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	runs, err := spec.Load(filepath.Join(dir, SpecName), spec.Options{})
	if err != nil {
		t.Fatalf("%v\n%s", err, files[0].Data)
	}
	return runs[0]
}

func TestEverySpecLoadsAndFitsItsSite(t *testing.T) {
	type request struct {
		Partition string
		Time      time.Duration
		GPUs      float64
	}
	const half = 30 * time.Minute
	odd := "a: b\ncount: 9 #"
	for name, c := range map[string]struct {
		site             Site
		federated, batch request
	}{
		"laptop":       {},
		"hidden nodes": {Site{Slurm: true}, request{"", half, 0}, request{"", half, 0}},
		"GPUs elsewhere": {
			Site{true, []Partition{{Name: "cpu", Default: true}, {Name: "gpu", MaxTime: 10 * time.Minute, GPUs: true}}, []string{"a100", "v100"}},
			request{"gpu", 10 * time.Minute, 1}, request{"cpu", half, 0},
		},
		"GPUs in the default": {
			Site{true, []Partition{{Name: "low", GPUs: true}, {Name: "main", Default: true, MaxTime: 36 * time.Hour, GPUs: true}}, nil},
			request{"main", half, 1}, request{"main", half, 0},
		},
		"no default, odd names": {
			Site{true, []Partition{{Name: "null"}, {Name: odd}}, []string{odd}},
			request{"null", half, 1}, request{"null", half, 0},
		},
	} {
		for kind, want := range map[string]request{PyTorch: c.federated, Hybrid: c.federated, HuggingFace: c.federated, Batch: c.batch} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				run := start(t, kind, c.site)
				g := run.Groups[0]
				same(t, request{g.Slurm.Partition, g.Time.D(), g.Resources.GPUs}, want)
				same(t, []any{g.Count, run.Federate != nil, run.Burst != nil}, []any{2, kind != Batch, kind == Hybrid})
			})
		}
	}
}

func TestSpecDescribesTheCluster(t *testing.T) {
	files, err := Files(PyTorch, "", Site{true, []Partition{{"main", true, 36 * time.Hour, true}, {Name: "long"}}, []string{"a100", "v100"}})
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"#   main (default): up to 1d12h, GPUs\n#   long: no time limit\n", "# gpu_type: a100", "has a100, v100"} {
		if !strings.Contains(string(files[0].Data), want) {
			t.Errorf("no %q in\n%s", want, files[0].Data)
		}
	}
}

func TestUnknownKind(t *testing.T) {
	if _, err := Files("jax", "", Site{}); err == nil || !strings.Contains(err.Error(), "pytorch, batch, hybrid or library") {
		t.Errorf("got %v", err)
	}
}

// losses runs a project's script and returns the losses in its log.
func losses(t *testing.T, python string, run spec.Spec, pattern string, env ...string) []float64 {
	t.Helper()
	cmd := exec.Command(python, "train.py")
	cmd.Dir, cmd.Env = run.Dir, append(append(os.Environ(), "PYTHONDONTWRITEBYTECODE=1"), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	var values []float64
	form := regexp.MustCompile(pattern)
	for _, match := range form.FindAllSubmatch(out, -1) {
		value, err := strconv.ParseFloat(string(match[form.SubexpIndex("loss")]), 64)
		if err != nil {
			t.Fatal(err)
		}
		values = append(values, value)
	}
	return values
}

func TestBatchScriptLearnsAndResumes(t *testing.T) {
	python, run := testenv.Python(t), start(t, Batch, Site{})
	env := []string{"FEDSUB_RUN=r", "FEDSUB_RANK=1", "FEDSUB_STATE=" + t.TempDir()}
	if got := losses(t, python, run, run.Groups[0].Progress[0], env...); len(got) != 20 || got[19] > got[0]/2 {
		t.Errorf("losses %v, want 20 that halve", got)
	}
	if got := losses(t, python, run, run.Groups[0].Progress[0], env...); len(got) != 0 {
		t.Errorf("a second attempt trained again: %v", got)
	}
	if _, err := os.Stat(filepath.Join(run.Dir, "results/r-1.json")); err != nil {
		t.Error(err)
	}
}

func TestPyTorchScriptLearnsFromRoundToRound(t *testing.T) {
	python, run := testenv.Python(t, "torch"), start(t, PyTorch, Site{})
	helper, err := filepath.Abs("../../../templates")
	if err != nil {
		t.Fatal(err)
	}
	const pattern = `client=\d loss=(?P<loss>\S+)`
	first := losses(t, python, run, pattern, "PYTHONPATH="+helper, "FEDSUB_OUTPUT=1.safetensors")
	second := losses(t, python, run, pattern, "PYTHONPATH="+helper, "FEDSUB_PARAMS=1.safetensors", "FEDSUB_OUTPUT=2.safetensors", "FEDSUB_CLIENT=1")
	if len(first) != 1 || len(second) != 1 || second[0] > 0.8*first[0] {
		t.Errorf("losses %v, then %v on another client's data; want a fall", first, second)
	}
}
