package ferry

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/fedsub/fedsub/internal/executor"
	"github.com/fedsub/fedsub/internal/far"
	"github.com/fedsub/fedsub/internal/remote"
	"github.com/fedsub/fedsub/internal/sys"
)

// What a remote machine may put on this side's disk.
const (
	maxResult      = 1<<20 + 1
	maxLog         = 256 << 20
	maxOutputFiles = 100_000
	// An update may be this many times its model's size, as when 8-bit values come back as float64.
	maxGrowth = 8
)

func (p *passage) progress(verb string) remote.Progress {
	p.say("%s", verb)
	return func(done, total int64) {
		p.say("%s %s of %s", verb, humanize.Bytes(uint64(done)), humanize.Bytes(uint64(total)))
	}
}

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

func (p *passage) push(ctx context.Context, local, away string) error {
	if local == "" {
		return nil
	}
	info, err := os.Stat(local)
	if err != nil {
		return err
	}
	if p.pushed == nil || !os.SameFile(info, p.pushed) || !info.ModTime().Equal(p.pushed.ModTime()) {
		if err := p.pay(info.Size(), 0); err != nil {
			return err
		}
		p.pushed = info
	}
	return p.link.do(ctx, func(conn *remote.Conn) error { return conn.Push(ctx, local, away, p.progress("syncing the model,")) })
}

// pull brings a task's files home. A failure is the command's doing, and an error is not.
func (p *passage) pull(ctx context.Context, task, away executor.Task, size int64) (failure string, err error) {
	most := int64(p.run.Burst().MaxOutputMiB) << 20
	if task.Params != "" {
		most = maxGrowth*p.pushed.Size() + 1<<20
	}
	if size > most {
		return fmt.Sprintf("wrote a model of %s, and at most %s is fetched", humanize.Bytes(uint64(size)), humanize.Bytes(uint64(most))), nil
	}
	if err := p.pay(0, max(size, 0)); err != nil {
		return "", err
	}
	group, ctx := errgroup.WithContext(ctx)
	fetch := func(from, to string, most int64, progress remote.Progress) {
		group.Go(func() error {
			return p.withRoom(ctx, func(conn *remote.Conn) error {
				if err := conn.Pull(ctx, from, to, most, progress); !errors.Is(err, fs.ErrNotExist) {
					return err
				}
				return nil // the agent knows what a missing file means
			})
		})
	}
	if task.Output != "" && size >= 0 {
		fetch(away.Output, task.Output, size, p.progress("uploading"))
	}
	if task.Result != "" {
		fetch(away.Result, task.Result, maxResult, nil)
	}
	if err = group.Wait(); errors.Is(err, remote.ErrTooLarge) || errors.Is(err, remote.ErrChanged) {
		return "left files that cannot be fetched: " + err.Error(), nil
	}
	return "", err
}

// withRoom repeats a fetch while this side's disk is full, which is no fault of the machine's.
func (p *passage) withRoom(ctx context.Context, step func(*remote.Conn) error) error {
	for {
		err := p.link.do(ctx, step)
		if !sys.Full(err) {
			return err
		}
		p.say(awaitingRoom)
		if p.run.Home.Clock.Sleep(ctx, min(p.config.Beat(), 5*time.Second)) != nil {
			return err
		}
	}
}

// fetch brings the spec's outputs home, verified. Their far copies go only after that.
func (p *passage) fetch(ctx context.Context) error {
	if p.Shared || len(p.group.Outputs) == 0 {
		return nil
	}
	p.say("uploading its outputs")
	if err := p.link.call(ctx, far.MethodSift, p.far, nil); err != nil {
		return err
	}
	limits := remote.Limits{Bytes: int64(p.run.Burst().MaxOutputMiB) << 20, Files: maxOutputFiles, Writer: fmt.Sprint(p.run.ID, ".", p.Agent.ID)}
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
		limits.Bytes, limits.Files = limits.Bytes-pulled.Bytes, limits.Files-pulled.Files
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

// followLog appends to the attempt's log what the far one has gained. The local file's size is
// the place to go on from, for this ferry and the next.
func (p *passage) followLog(ctx context.Context) {
	const piece = 1 << 20
	if !p.started.Load() {
		return
	}
	p.logging.Lock()
	defer p.logging.Unlock()
	file, err := os.OpenFile(p.run.Log(p.Agent.ID, p.attempt.N), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, max(p.config.Beat(), 5*time.Second))
	defer cancel()
	for offset := info.Size(); offset < maxLog; {
		if offset+piece > p.logPaid {
			if p.pay(0, piece) != nil {
				return
			}
			p.logPaid = max(p.logPaid, offset) + piece
		}
		var data []byte
		err := p.link.do(ctx, func(conn *remote.Conn) (err error) {
			data, err = conn.ReadFrom(ctx, p.far.Log(), offset, piece)
			return err
		})
		if offset += int64(len(data)); offset >= maxLog {
			data = append(data, "\nfedsub: the rest of this log is not fetched\n"...)
		}
		if _, writeErr := file.Write(data); err != nil || writeErr != nil || len(data) < piece {
			return
		}
	}
}
