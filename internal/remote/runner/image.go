package runner

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/fedsub/fedsub/internal/worker/executor"
)

// imagePython is where vast's own images keep Python and torch. Only their login shells put it on PATH.
const imagePython = "/venv/main"

// withImagePython activates that Python in the environment of a rental, if its image has it.
func withImagePython(env []string) []string {
	bin, path := filepath.Join(imagePython, "bin"), executor.Getenv(env, "PATH")
	if _, err := os.Stat(filepath.Join(bin, "python")); err != nil || slices.Contains(filepath.SplitList(path), bin) {
		return env
	}
	return append(env, "PATH="+bin+":"+path, "VIRTUAL_ENV="+imagePython)
}
