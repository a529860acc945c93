package ferry

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/fedsub/fedsub/internal/executor"
	"github.com/fedsub/fedsub/internal/far"
	"github.com/fedsub/fedsub/internal/remote"
)

// fetch brings the spec's outputs home, verified. Their far copies go only after that.
func (p *passage) fetch(ctx context.Context) error {
	if p.Shared || len(p.group.Outputs) == 0 {
		return nil
	}
	p.say("uploading its outputs")
	if err := p.link.call(ctx, far.MethodSift, p.far, nil); err != nil {
		return err
	}
	limits := &remote.Limits{Bytes: int64(p.run.Burst().MaxOutputMiB) << 20, Files: maxOutputFiles, Writer: fmt.Sprint(p.run.ID, ".", p.Agent.ID)}
	if job := p.job.Load(); job.Remote.UpCost > 0 {
		var size int64
		if err := p.link.call(ctx, far.MethodMeasure, p.clear(false), &size); err != nil {
			return err
		}
		// Whatever it claims, it may send only what is paid for.
		limits.Bytes = min(max(size, 0), limits.Bytes)
		if err := p.pay(0, limits.Bytes); err != nil {
			return err
		}
	}
	for folder, names := range byLink(p.run.Spec.Dir, p.group.Outputs) {
		var pulled remote.Pulled
		err := p.withRoom(ctx, func(conn *remote.Conn) (err error) {
			// The machine may have been away for so long that another has done the work since.
			if w, err := p.run.Worker(p.Agent.ID).Read(); err != nil {
				return err
			} else if a := w.Value.In(p.Agent.Job); !a.Live() || a.N != p.attempt.N {
				return fmt.Errorf("%w: it was given up on, so its outputs stay there", executor.ErrStopped)
			}
			pulled, err = conn.PullTree(ctx, path.Join(p.code, folder), names, filepath.Join(p.run.Spec.Dir, folder), limits)
			return err
		})
		if errors.Is(err, remote.ErrTooLarge) {
			return fmt.Errorf("%w; burst.max_output raises it", err)
		} else if err != nil {
			return err
		}
		for _, name := range pulled.Missing {
			p.Agent.Log.Warnf("the command left no %s", path.Join(folder, name))
		}
		if len(pulled.Skipped) > 0 {
			p.Agent.Log.Warnf("only plain files are fetched, so not %s", tame(strings.Join(pulled.Skipped, ", ")))
		}
	}
	p.fetched.Store(true)
	return nil
}

// byLink groups outputs by the last link to a folder on the way to each, or by "." if there is none.
// Such a link is the user's own, often to scratch space: a fetch never makes one, nor leaves its root.
func byLink(base string, outputs []string) map[string][]string {
	groups := map[string][]string{}
	for _, output := range outputs {
		folder, name := filepath.Clean(output), "."
		for ; folder != "."; folder, name = filepath.Dir(folder), filepath.Join(filepath.Base(folder), name) {
			_, linkErr := os.Readlink(filepath.Join(base, folder))
			if info, err := os.Stat(filepath.Join(base, folder)); linkErr == nil && err == nil && info.IsDir() {
				break
			}
		}
		groups[folder] = append(groups[folder], name)
	}
	return groups
}
