package templates_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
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
	cmd.Dir = "testdata" // here, Python would import the source in place of the assembled file
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "PYTHONPATH=" + dir, "OMP_NUM_THREADS=1"}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestPythonImportsWithNoPackages(t *testing.T) {
	runPython(t, testenv.Python(t), "-S", "-c", "import fedsub; fedsub.rounds")
}

func TestPythonModelsAndFiles(t *testing.T) {
	runPython(t, testenv.Python(t, "torch", "numpy", "safetensors"), "-B", "-m", "unittest", "discover", "-b", "-s", "python", "-p", "*.py")
}

// In one file, a name that two parts define would silently mean the later one.
func TestPythonHasEveryDefinitionOnce(t *testing.T) {
	definition := regexp.MustCompile(`(?m)^(?:def |class )?(\w+)(?:\(|:| =)`)
	count := map[string]int{}
	for _, match := range definition.FindAllSubmatch(templates.Python(), -1) {
		count[string(match[1])]++
	}
	parts, _ := filepath.Glob("fedsub/*.py")
	if len(parts) == 0 {
		t.Fatal("found no source")
	}
	for _, path := range parts {
		source, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range definition.FindAllSubmatch(source, -1) {
			if n := count[string(match[1])]; n != 1 {
				t.Errorf("%s: fedsub.py defines %s %d times; rename it, or add its file to pythonParts", path, match[1], n)
			}
		}
	}
}
