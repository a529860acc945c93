package gpu

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// tool is a vendor's program.
type tool struct {
	path string
	env  []string
}

func findTool(program string, env []string) (tool, bool) {
	// The extra folders are where ROCm and WSL install theirs, often without adding to PATH.
	for _, dir := range append(filepath.SplitList(lookup(env, "PATH")), "/opt/rocm/bin", "/usr/lib/wsl/lib") {
		if path, err := exec.LookPath(filepath.Join(dir, program)); err == nil && filepath.IsAbs(dir) {
			return tool{path, env}, true
		}
	}
	return tool{}, false
}

func lookup(env []string, name string) string {
	if env == nil {
		return os.Getenv(name)
	}
	for _, entry := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// run returns the tool's output, even if it failed. It does not wait past ctx, since a tool that
// hangs in a broken driver cannot be killed.
func (t tool) run(ctx context.Context, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, t.path, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = t.env, &stdout, &stderr, time.Second
	ended := make(chan error, 1)
	go func() { ended <- cmd.Run() }()
	select {
	case <-ctx.Done():
		return "", fmt.Errorf("%s did not answer: %w", filepath.Base(t.path), ctx.Err())
	case err := <-ended:
		if err != nil {
			words := strings.Join(strings.Fields(stderr.String()+" "+stdout.String()), " ")
			err = fmt.Errorf("%s failed (%w): %.300s", filepath.Base(t.path), err, words)
		}
		return stdout.String(), err
	}
}
