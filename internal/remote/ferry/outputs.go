package ferry

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// fetch brings the spec's outputs home, verified. Their far copies go only after that.
func (p *passage) fetch(ctx context.Context) error {
	if p.Shared || len(p.group.Outputs) == 0 {
		return nil
	}
	p.say("uploading its outputs")
	if err := p.link.call(ctx, runner.MethodSift, p.far, nil); err != nil {
		return err
	}
	limits := &transport.Limits{Bytes: int64(p.run.Burst().MaxOutputMiB) << 20, Files: maxOutputFiles, Writer: fmt.Sprint(p.run.ID, ".", p.Agent.ID)}
	if job := p.job.Load(); job.Remote.UpCost > 0 {
		var size int64
		if err := p.link.call(ctx, runner.MethodMeasure, p.clear(false), &size); err != nil {
			return err
		}
		// Whatever it claims, it may send only what is paid for.
		limits.Bytes = min(max(size, 0), limits.Bytes)
		if err := p.pay(0, limits.Bytes); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		for p.run.Home.Clock.Sleep(ctx, p.pace()) == nil && !errors.Is(p.wanted(), executor.ErrStopped) {
		}
		cancel()
	}()
	var barred, missing, skipped []string
	folders := byLink(p.run.Spec.Dir, p.group.Outputs)
	for folder, names := range folders {
		var pulled transport.Pulled
		err := p.withRoom(ctx, func(conn *transport.Conn) (err error) {
			if err := p.wanted(); err != nil {
				return err
			}
			pulled, err = conn.PullTree(ctx, path.Join(p.code, folder), names, filepath.Join(p.run.Spec.Dir, folder), limits)
			return err
		})
		if errors.Is(err, transport.ErrTooLarge) {
			return fmt.Errorf("%w; burst.max_output raises it", err)
		} else if err != nil && !errors.Is(err, transport.ErrBarred) {
			return err
		}
		for _, name := range pulled.Missing {
			missing = append(missing, path.Join(folder, name))
		}
		for _, name := range pulled.Skipped {
			skipped = append(skipped, path.Join(folder, name))
		}
		for _, name := range pulled.Barred {
			name = path.Join(folder, name)
			if !namedBelow(folders, folder, name) {
				barred = append(barred, name)
			}
		}
	}
	p.remark("job", "left nothing to fetch at", missing)
	p.remark("trouble", "left links, devices or unprintable names, which are not fetched:", skipped)
	if len(barred) > 0 {
		return fmt.Errorf("%s lies behind a link that leads out of its output; add that link to `outputs` to have it followed", tame(barred[0]))
	}
	p.fetched.Store(true)
	return nil
}

// remark puts an event about these outputs, if there are any, in the run's journal.
func (p *passage) remark(kind, text string, names []string) {
	if len(names) > 0 {
		_ = p.recordJob(func(s *record.State, _ *record.Job) { // the fetch stands without it
			s.Log(p.run.Home.Now(), kind, "%s %s %s", p.Agent.ID, text, tame(strings.Join(names, ", ")))
		})
	}
}

// wanted fails if the machine has been away for so long that another may have done the work since.
func (p *passage) wanted() error {
	w, err := p.run.Worker(p.Agent.ID).Read()
	if err != nil {
		return err
	}
	if a := w.Value.In(p.Agent.Job); !a.Live() || a.N != p.attempt.N {
		return fmt.Errorf("%w: it was given up on, so its outputs stay there", executor.ErrStopped)
	}
	return nil
}

// namedBelow reports whether a file is among the outputs of a link that is deeper than folder.
func namedBelow(folders map[string][]string, folder, file string) bool {
	for link, names := range folders {
		inside, ok := strings.CutPrefix(file, link+"/")
		if ok && (folder == "." || len(link) > len(folder)) && overlaps(inside, names) {
			return true
		}
	}
	return false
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
