package templates_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestPythonAndGoPickTheSameDict(t *testing.T) {
	dir := t.TempDir()
	runPython(t, testenv.Python(t, "torch"), "checkpoints.py", dir)
	// Each dict has one tensor, whose name is given here. A file with "" is refused.
	want := map[string]string{
		"bare": "a", "preferred": "a", "one candidate": "a", "one dict twice": "a", "nested": "a",
		"beside a tensor": "a", "extra state": "a", "numbered": "b", "three deep": "a",
		"two candidates": "", "two candidates inside": "", "dict among tensors": "", "list among tensors": "",
		"four deep": "", "a list": "", "no tensors": "",
	}
	var byPython map[string]string
	data, _ := os.ReadFile(filepath.Join(dir, "picks.json"))
	if err := json.Unmarshal(data, &byPython); err != nil {
		t.Fatal(err)
	}
	byGo := map[string]string{}
	for name := range byPython {
		byGo[name] = ""
		file, err := weights.Open(filepath.Join(dir, name))
		if err != nil {
			continue
		}
		for _, tensor := range file.Tensors() {
			byGo[name] += tensor.Name
		}
		file.Close()
	}
	for language, got := range map[string]map[string]string{"Python": byPython, "Go": byGo} {
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s:\n%s", language, diff)
		}
	}
}
