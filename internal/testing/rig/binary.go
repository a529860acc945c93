package rig

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

var built struct {
	once sync.Once
	dir  string
	err  error
}

// Main is the TestMain of a package that uses a rig. It removes the programs that were built.
func Main(m *testing.M) {
	// These tests mostly wait, so more of them than there are cores run at once. -parallel overrules this.
	if parallel := flag.Lookup("test.parallel"); parallel.Value.String() == parallel.DefValue {
		_ = parallel.Value.Set("8")
	}
	code := m.Run()
	if built.dir != "" && os.Getenv("FEDSUB_TEST_BIN") == "" {
		_ = os.RemoveAll(built.dir)
	}
	os.Exit(code)
}

// Bin returns a folder, open to every user, with static builds of fedsub and toy. FEDSUB_TEST_BIN
// names one that has them already.
func Bin(t testing.TB) string {
	t.Helper()
	built.once.Do(func() {
		built.dir = os.Getenv("FEDSUB_TEST_BIN")
		if built.dir == "" {
			built.dir, built.err = build()
		}
	})
	if built.err != nil {
		t.Fatal(built.err)
	}
	return built.dir
}

func build() (string, error) {
	dir, err := os.MkdirTemp("", "fedsub-bin-")
	if err != nil {
		return "", err
	}
	for name, pkg := range map[string]string{"fedsub": "cmd/fedsub", "toy": "internal/testing/toy/cmd"} {
		cmd := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", filepath.Join(dir, name), "github.com/fedsub/fedsub/"+pkg)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		if out, err := cmd.CombinedOutput(); err != nil {
			return dir, fmt.Errorf("build %s: %w\n%s", name, err, out)
		}
	}
	return dir, os.Chmod(dir, 0o755)
}
