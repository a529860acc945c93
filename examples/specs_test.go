package examples

import (
	"path/filepath"
	"testing"

	"github.com/fedsub/fedsub/internal/spec"
)

func TestEverySpecIsValid(t *testing.T) {
	paths, err := filepath.Glob("*/*.yaml")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found %q, %v", paths, err)
	}
	for _, path := range paths {
		if _, err := spec.Load(path, spec.Options{}); err != nil {
			t.Error(err)
		}
	}
}
