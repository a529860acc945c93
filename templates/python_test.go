package templates_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/templates"
)

// The resident protocol is tested with its other end, in internal/worker/command.

func runPython(t *testing.T, python string, args ...string) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "fedsub.py"), templates.Python(), 0o644); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(python, args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "PYTHONPATH=" + dir, "OMP_NUM_THREADS=1"}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestPythonImportsWithNoPackages(t *testing.T) {
	runPython(t, testenv.Python(t), "-S", "-c", "import fedsub; fedsub.rounds")
}

func TestPythonModelsAndFiles(t *testing.T) {
	runPython(t, testenv.Python(t, "torch", "numpy", "safetensors"), "testdata/python/models.py")
}
