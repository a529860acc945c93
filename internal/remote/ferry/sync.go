package ferry

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// sync mirrors the project's files.
func (p *passage) sync(ctx context.Context) error {
	if p.Shared {
		return nil
	}
	p.say("syncing")
	tree, err := transport.Gather(p.run.Spec.Dir, p.group.Sync, p.private())
	if err != nil {
		return fmt.Errorf("%w: %w", executor.ErrSync, err)
	}
	// A retry in the same job finds the files there already.
	if !p.attempt.Queued.IsZero() {
		if err := p.pay(tree.Size, 0); err != nil {
			return err
		}
	}
	err = p.link.call(ctx, runner.MethodClear, p.clear(p.stale), nil)
	if err == nil {
		err = p.link.do(ctx, func(conn *transport.Conn) error { return conn.Mirror(ctx, tree, p.code) })
	}
	if err != nil {
		return fmt.Errorf("%w: %w", executor.ErrSync, err)
	}
	return nil
}

// private lists what a broad `sync` must not sweep up: the state, with the key to every rental and
// the environment of submit, and the places of the user's SSH and vast keys.
func (p *passage) private() []string {
	paths := []string{p.run.Home.Dir}
	if home := os.Getenv("HOME"); home != "" {
		paths = append(paths, filepath.Join(home, ".ssh"), filepath.Join(home, ".vast_api_key"), filepath.Join(home, ".config", "vastai"))
	}
	if config := os.Getenv("XDG_CONFIG_HOME"); config != "" {
		paths = append(paths, filepath.Join(config, "vastai"))
	}
	return paths
}
