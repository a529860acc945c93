package ferry

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/agent"
)

// ErrRefused means that a machine may not join as it is, however often it tries.
var ErrRefused = errors.New("refused")

// machineName matches what a machine may be called. The name is also a file's.
var machineName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

// Desk is the login node's end of a machine that has dialled in. It keeps the machine's record,
// and ferries the jobs that ticks give it.
type Desk struct {
	Home   *store.Home
	Config spec.Config
	Conn   *transport.Conn
	// NewAgent and Tick are as a ferry's.
	NewAgent func(r *store.Run, job int, id record.WorkerID) *agent.Agent
	Tick     func(context.Context)
	// Ready is called once the machine is registered.
	Ready func(name string)
	Log   logrus.FieldLogger

	offer runner.Offer
	cell  store.Cell[record.Machine]
}

// Serve returns when the connection or ctx ends, or when the machine has dialled in anew.
func (d *Desk) Serve(ctx context.Context) error {
	if err := d.register(ctx); err != nil {
		return err
	}
	d.evictStale(ctx)
	ctx, leave := context.WithCancel(ctx)
	var wg sync.WaitGroup
	defer func() {
		leave()
		wg.Wait()
		_ = d.update(func(m *record.Machine) { m.Beat = time.Time{} }) // or it is missed a little later
	}()
	wg.Go(func() {
		defer leave()
		for d.Home.Clock.Sleep(ctx, min(d.Config.Beat(), 10*time.Second)) == nil && d.look(ctx) == nil {
		}
	})
	// With ticks of its own, the machine gets waiting work whether or not anyone is logged in.
	wg.Go(func() {
		for ; ctx.Err() == nil; _ = d.Home.Clock.Sleep(ctx, d.Config.Beat()) {
			d.Tick(ctx)
		}
	})
	wg.Go(func() { d.Ready(d.offer.Name) })
	var serving sync.Map
	var v store.Version[record.Machine]
	for ; ctx.Err() == nil && d.Conn.Err() == nil; _ = d.Home.Clock.Sleep(ctx, min(d.Config.Beat()/2, time.Second)) {
		var err error
		v, err = d.cell.Refresh(v)
		if err != nil {
			continue
		} else if v.Value.Desk != d.Home.Self {
			break
		}
		for _, ref := range v.Value.Jobs {
			if _, busy := serving.LoadOrStore(ref, true); !busy {
				wg.Go(func() {
					d.ferry(ctx, ref)
					serving.Delete(ref)
				})
			}
		}
	}
	return nil
}

func (d *Desk) register(ctx context.Context) error {
	var hello runner.Hello
	if err := d.Conn.Call(ctx, runner.MethodHello, struct{}{}, &hello); err != nil {
		return err
	}
	switch {
	case hello.Protocol != store.Protocol || hello.Offer == nil:
		return fmt.Errorf("%w: the two ends have different versions of fedsub; install the same on both", ErrRefused)
	case !machineName.MatchString(hello.Offer.Name) || slices.Contains([]string{spec.Slurm, spec.Local, spec.Vast, spec.SSH, spec.ToHosts}, hello.Offer.Name):
		return fmt.Errorf("%w: %q cannot be a machine's name; choose another with --name", ErrRefused, tame(hello.Offer.Name))
	case slices.ContainsFunc(d.Config.Hosts, func(h spec.Host) bool { return h.Name == hello.Offer.Name }):
		return fmt.Errorf("%w: %s is listed under `hosts` already; choose another name with --name", ErrRefused, hello.Offer.Name)
	}
	d.offer, d.cell = *hello.Offer, d.Home.Machine(hello.Offer.Name)
	if err := errors.Join(d.Home.Sync(), d.cell.Init()); err != nil {
		return err
	}
	_, err := d.cell.Update(func(m *record.Machine) error {
		now, identity := d.Home.Now(), tame(d.offer.Identity)
		if m.Identity != identity && !d.Home.Gone(m.Desk) && now.Sub(m.Beat) < d.Config.HeartbeatTimeout.D() {
			return fmt.Errorf("%w: another machine has joined as %s; choose another name with --name", ErrRefused, d.offer.Name)
		}
		m.Joined, m.Desk, m.Identity, m.Slots = true, d.Home.Self, identity, min(max(d.offer.Slots, 1), 1024)
		m.Beat, m.Checked, m.Problem = now, now, ""
		describe(m, hello)
		return nil
	})
	return err
}

// evictStale ends what the machine went on with while it was away, and that no job wants any more.
func (d *Desk) evictStale(ctx context.Context) {
	v, err := d.cell.Read()
	if err != nil {
		return
	}
	wanted := map[int]bool{}
	for _, ref := range v.Value.Jobs {
		if _, job, err := d.job(ref); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return
		} else if job != nil {
			wanted[job.Remote.Slot] = true
		}
	}
	for slot := range v.Value.Slots {
		if !wanted[slot] {
			_ = d.Conn.Call(ctx, runner.MethodEnter, runner.Attempt{Slot: slotDir(d.Home, d.offer.Name, slot)}, nil) // or its next worker does
		}
	}
}

// job returns a job's record, or nil if it is over.
func (d *Desk) job(ref record.JobRef) (*store.Run, *record.Job, error) {
	r, err := d.Home.Run(ref.Run)
	if err != nil {
		return nil, nil, err
	}
	v, err := r.State().Read()
	if err != nil || v.Value.Job(ref.N) == nil || v.Value.Job(ref.N).Remote.Over {
		return nil, nil, err
	}
	return r, v.Value.Job(ref.N), nil
}

func (d *Desk) update(change func(*record.Machine)) error {
	_, err := d.cell.Update(func(m *record.Machine) error {
		if m.Desk == d.Home.Self {
			change(m)
		}
		return nil
	})
	return err
}

// look renews the record with what the machine's GPUs are doing. It fails if the machine is silent.
func (d *Desk) look(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, max(d.Config.HeartbeatTimeout.D()/2, 10*time.Second))
	defer cancel()
	var hello runner.Hello
	if err := d.Conn.Call(ctx, runner.MethodHello, struct{}{}, &hello); err != nil {
		return err
	}
	_ = d.Home.Sync()                      // ticks report what is wrong with the disk
	_ = d.update(func(m *record.Machine) { // or at the next look
		// A ferry's finding stands for a while, and is then put to the test again.
		m.Beat = d.Home.Now()
		if m.Beat.Sub(m.Checked) > 2*d.Config.Beat() {
			m.Problem = ""
		}
		describe(m, hello)
	})
	return nil
}

func (d *Desk) ferry(ctx context.Context, ref record.JobRef) {
	r, job, err := d.job(ref)
	if job != nil {
		id := job.Workers()[0]
		d.Log.Infof("working on %s as %s", r.ID, id)
		err = (&Ferry{Agent: d.NewAgent(r, ref.N, id), Conn: d.Conn, Shared: d.offer.Shared}).Serve(ctx)
	}
	if err != nil {
		d.Log.WithError(err).Warnf("cannot work on %s", ref.Run)
	}
	// If the job needs more, the next tick lists it again.
	if ctx.Err() == nil {
		_ = d.update(func(m *record.Machine) {
			m.Jobs = slices.DeleteFunc(m.Jobs, func(other record.JobRef) bool { return other == ref })
		})
	}
}
