package aggregate

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// TestWithTheRealLibraries has torch, numpy and safetensors write files, and then judge what is
// made of those and of the samples.
func TestWithTheRealLibraries(t *testing.T) {
	python, dir := testenv.Python(t, "torch", "numpy", "safetensors"), t.TempDir()
	script := func(verb string) {
		if out, err := exec.Command(python, "testdata/test_libraries.py", verb, dir).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", verb, err, out)
		}
	}
	script("write")
	for _, path := range must(filepath.Glob(dir + "/good/*")) {
		digest := must(Check(t.Context(), path, path))
		inputs := []Input{{Path: path, Weight: 1, Digest: &digest}, {Path: path, Weight: 3, Digest: &digest}}
		must(Run(t.Context(), Request{Inputs: inputs, Output: filepath.Join(dir, filepath.Base(path))}))
	}
	for name, fault := range map[string][2]string{
		"code.pt": {"", "not a tensor"}, "two_models.pt": {"", `both "generator" and "critic"`}, "tensor.pt": {"", "a single tensor"},
		"list.pt": {"", "a list"}, "meta.pt": {"w", "not supported"}, "bomb.pt": {"", "times larger"}, "script.pt": {"", "TorchScript"},
		"nan_view.pt": {"w", "NaN"}, "nan_tied.pt": {"a", "NaN"}, "nan.npz": {"w", "NaN"},
		"text.npz": {"w", "not supported"}, "single.npy": {"", "numpy.savez"}, "lazy.pt": {"", "is a pickled object"},
	} {
		path := filepath.Join(dir, "bad", name)
		_, err := Check(t.Context(), path, "")
		wantFault(t, err, 0, fault[0], fault[1])
		wantFault(t, refuse(t, Request{Inputs: equally(path)}), 0, fault[0], fault[1])
	}
	if _, err := os.Stat(filepath.Join(dir, "ran")); err == nil {
		t.Error("code in a pickle was run")
	}

	type written struct {
		Path   string
		Format weights.Format
		Types  map[string]weights.DType
		Values values
	}
	var manifest []written
	for _, s := range samples(t) {
		if s.Expect == "error" {
			continue
		}
		for _, format := range formats {
			w := written{Path: filepath.Join(dir, s.Name+"."+string(format)), Format: format, Types: map[string]weights.DType{}}
			must(Run(t.Context(), Request{Inputs: s.inputs, Format: format, Output: w.Path}))
			for _, tensor := range must(Inspect(t.Context(), w.Path)) {
				w.Types[tensor.Name] = tensor.DType
			}
			w.Values = load(t, w.Path)
			manifest = append(manifest, w)
		}
	}
	ok(t, os.WriteFile(filepath.Join(dir, "manifest.json"), must(json.Marshal(manifest)), 0o644))
	script("judge")
}
