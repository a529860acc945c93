package desk

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/sshlink"
	"github.com/fedsub/fedsub/internal/store"
)

// startFerries keeps one ferry running, in wg, for each job in the machine's record. It returns
// when the connection or ctx ends, when another desk has the record, or when that has been deleted.
func (d *Desk) startFerries(ctx context.Context, wg *sync.WaitGroup) {
	var serving sync.Map
	var ferries atomic.Int64
	start := func(ref record.JobRef) {
		if _, served := serving.LoadOrStore(ref, true); served {
			return
		}
		ferries.Add(1)
		wg.Go(func() {
			d.serveJob(ctx, ref)
			serving.Delete(ref)
			ferries.Add(-1)
		})
	}
	var last store.Version[record.Machine]
	clock := d.Home.Clock
	// Only an unbroken spell of misses proves a deletion. Any other error is an outage.
	missingSince := clock.Now()
	for ctx.Err() == nil && d.Conn.Err() == nil {
		machine, err := d.cell.Refresh(last)
		if !errors.Is(err, fs.ErrNotExist) {
			missingSince = clock.Now()
		}
		deleted := clock.Now().Sub(missingSince) > d.Config.HeartbeatTimeout.D()
		// The ferries go first. Each finds out for itself, and needs the connection to stop its command.
		if deleted && ferries.Load() == 0 {
			d.Log.Warnf("the record of %s has been deleted from %s", d.offer.Name, d.Home.Dir)
			return
		}
		if err == nil {
			last = machine
			if machine.Value.Desk != d.Home.Self {
				return
			}
			for _, ref := range machine.Value.Jobs {
				start(ref)
			}
		}
		_ = clock.Sleep(ctx, min(d.Config.Beat()/2, time.Second))
	}
}

// serveJob runs a job's ferry, and then takes the job off the machine's record.
func (d *Desk) serveJob(ctx context.Context, ref record.JobRef) {
	run, job, err := d.openJob(ref)
	if job != nil {
		id := job.Workers()[0]
		d.Log.Infof("working on %s as %s", run.ID, id)
		f := &ferry.Ferry{Agent: d.NewAgent(run, ref.N, id), TakesOver: true}
		err = f.Serve(ctx, sshlink.New(f, sshlink.Options{Joined: d.Conn, SharesProject: d.offer.Shared}))
	}
	if err != nil {
		d.Log.WithError(err).Warnf("cannot work on %s", ref.Run)
	}
	if ctx.Err() != nil {
		return // The next desk takes the job up.
	}
	// If the job needs more, the next tick lists it again.
	_ = d.changeRecord(func(m *record.Machine) {
		m.Jobs = slices.DeleteFunc(m.Jobs, func(other record.JobRef) bool { return other == ref })
	})
}

// openJob returns a job's record, or nil if the job is over.
func (d *Desk) openJob(ref record.JobRef) (*store.Run, *record.Job, error) {
	run, err := d.Home.Run(ref.Run)
	if err != nil {
		return nil, nil, err
	}
	state, err := run.State().Read()
	if err != nil {
		return nil, nil, err
	}
	job := state.Value.Job(ref.N)
	if job == nil || job.Remote.Over {
		return nil, nil, nil
	}
	return run, job, nil
}

// emptyUnusedSlots ends what the machine went on with while it was away, and that no job wants any
// more. What it fails to end, the slot's next worker does.
func (d *Desk) emptyUnusedSlots(ctx context.Context) {
	machine, err := d.cell.Read()
	if err != nil {
		return
	}
	inUse := map[int]bool{}
	for _, ref := range machine.Value.Jobs {
		_, job, err := d.openJob(ref)
		if err != nil && !d.runIsDeleted(ref.Run) {
			return // Any slot could be this job's.
		}
		if job != nil {
			inUse[job.Remote.Slot] = true
		}
	}
	for slot := range machine.Value.Slots {
		if !inUse[slot] {
			_ = d.Conn.Call(ctx, runner.MethodEnter, runner.Attempt{Slot: sshlink.SlotDir(d.Home, d.offer.Name, slot)}, nil)
		}
	}
}

// runIsDeleted reports that the home's runs can be listed, and that this one is not among them. A
// file that is missing from a run that exists proves nothing.
func (d *Desk) runIsDeleted(id string) bool {
	names, err := d.Home.FS.List(d.Home.Path("runs"))
	return err == nil && !slices.Contains(names, id)
}
