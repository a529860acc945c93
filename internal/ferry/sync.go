package ferry

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/fedsub/fedsub/internal/executor"
	"github.com/fedsub/fedsub/internal/far"
	"github.com/fedsub/fedsub/internal/remote"
)

// sync mirrors the project's files.
func (p *passage) sync(ctx context.Context) error {
	if p.Shared {
		return nil
	}
	p.say("syncing")
	// A retry in the same job finds the files there already.
	if !p.attempt.Queued.IsZero() {
		if err := p.pay(treeSize(p.run.Spec.Dir, p.group.Sync), 0); err != nil {
			return err
		}
	}
	err := p.link.call(ctx, far.MethodClear, p.clear(p.stale), nil)
	if err == nil {
		err = p.link.do(ctx, func(conn *remote.Conn) error { return conn.Mirror(ctx, p.run.Spec.Dir, p.group.Sync, p.code) })
	}
	if err != nil {
		return fmt.Errorf("%w: %w", executor.ErrSync, err)
	}
	return nil
}

// treeSize follows links, as Mirror does.
func treeSize(base string, paths []string) (size int64) {
	var walk func(path string, depth int)
	walk = func(path string, depth int) {
		info, err := os.Stat(path)
		if err == nil && !info.IsDir() {
			size += info.Size()
		} else if entries, err := os.ReadDir(path); err == nil && depth < 32 {
			for _, entry := range entries {
				walk(filepath.Join(path, entry.Name()), depth+1)
			}
		}
	}
	for _, path := range paths {
		walk(filepath.Join(base, path), 0)
	}
	return size
}
