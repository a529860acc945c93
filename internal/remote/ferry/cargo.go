package ferry

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// What a remote machine may put on this side's disk.
const (
	maxResult      = 1<<20 + 1
	maxLog         = 256 << 20
	maxOutputFiles = 100_000
	// An update may be this many times its model's size, as when 8-bit values come back as float64.
	maxGrowth = 8
)

func (p *passage) progress(verb string) transport.Progress {
	p.say("%s", verb)
	return func(done, total int64) {
		p.say("%s %s of %s", verb, humanize.Bytes(uint64(done)), humanize.Bytes(uint64(total)))
	}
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
	return p.link.do(ctx, func(conn *transport.Conn) error { return conn.Push(ctx, local, away, p.progress("syncing the model,")) })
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
	fetch := func(from, to string, most int64, progress transport.Progress) {
		group.Go(func() error {
			return p.withRoom(ctx, func(conn *transport.Conn) error {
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
	err = group.Wait()
	if errors.Is(err, transport.ErrTooLarge) || errors.Is(err, transport.ErrChanged) {
		return "left files that cannot be fetched: " + err.Error(), nil
	}
	return "", err
}

// withRoom repeats a fetch while this side's disk is full, which is no fault of the machine's.
func (p *passage) withRoom(ctx context.Context, step func(*transport.Conn) error) error {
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
