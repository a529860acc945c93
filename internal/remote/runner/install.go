package runner

import (
	"context"
	"os"
	"path/filepath"
)

// install runs the plan's lines for that, unless they have succeeded in this slot before.
func (r *runner) install(ctx context.Context) error {
	mark := filepath.Join(filepath.Dir(r.dir), "installed")
	if before, _ := os.ReadFile(mark); string(before) == r.installLines {
		return nil
	}
	if err := r.exec.Install(ctx); err != nil {
		return err
	}
	return replace(mark, []byte(r.installLines))
}
