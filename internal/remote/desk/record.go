package desk

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// ErrRefused means that a machine may not join as it is, however often it tries.
var ErrRefused = errors.New("refused")

const maxSlots = 1024

var (
	// machineName matches what a machine may be called. The name is also a file's.
	machineName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)
	// reservedNames mean something else in `pin`.
	reservedNames = []string{spec.Slurm, spec.Local, spec.Vast, spec.SSH, spec.ToHosts}
)

func (d *Desk) hello(ctx context.Context) (runner.Hello, error) {
	var hello runner.Hello
	err := d.Conn.Call(ctx, runner.MethodHello, struct{}{}, &hello)
	return hello, err
}

// register puts this process on record as the machine's desk.
func (d *Desk) register(ctx context.Context) error {
	hello, err := d.hello(ctx)
	if err != nil {
		return err
	}
	if err := d.checkOffer(hello); err != nil {
		return err
	}
	d.offer = *hello.Offer
	d.cell = d.Home.Machine(d.offer.Name)
	if err := errors.Join(d.Home.Sync(), d.cell.Init()); err != nil {
		return err
	}
	identity := ferry.Sanitize(d.offer.Identity)
	_, err = d.cell.Update(func(m *record.Machine) error {
		now := d.Home.Now()
		connected := !d.Home.Gone(m.Desk) && now.Sub(m.Beat) < d.Config.HeartbeatTimeout.D()
		if connected && m.Identity != identity {
			return fmt.Errorf("%w: another machine has joined as %s; choose another name with --name", ErrRefused, d.offer.Name)
		}
		m.Joined = true
		m.Desk = d.Home.Self
		m.Identity = identity
		m.Slots = min(max(d.offer.Slots, 1), maxSlots)
		m.Beat, m.Checked = now, now
		m.Problem = ""
		ferry.DescribeGPUs(m, hello)
		return nil
	})
	return err
}

// checkOffer refuses a machine whose version or name will not do.
func (d *Desk) checkOffer(hello runner.Hello) error {
	if hello.Protocol != store.Protocol || hello.Offer == nil {
		return fmt.Errorf("%w: the two ends have different versions of fedsub; install the same on both", ErrRefused)
	}
	name := hello.Offer.Name
	if !machineName.MatchString(name) || slices.Contains(reservedNames, name) {
		return fmt.Errorf("%w: %q cannot be a machine's name; choose another with --name", ErrRefused, ferry.Sanitize(name))
	}
	if slices.ContainsFunc(d.Config.Hosts, func(h spec.Host) bool { return h.Name == name }) {
		return fmt.Errorf("%w: %s is listed under `hosts` already; choose another name with --name", ErrRefused, name)
	}
	return nil
}

// changeRecord changes the machine's record, unless another desk has it by now.
func (d *Desk) changeRecord(change func(*record.Machine)) error {
	_, err := d.cell.Update(func(m *record.Machine) error {
		if m.Desk == d.Home.Self {
			change(m)
		}
		return nil
	})
	return err
}

// keepRecord renews the machine's record until the machine is silent, or ctx ends.
func (d *Desk) keepRecord(ctx context.Context) {
	for d.Home.Clock.Sleep(ctx, min(d.Config.Beat(), 10*time.Second)) == nil {
		if d.renewRecord(ctx) != nil {
			return
		}
	}
}

// renewRecord writes a heartbeat, and what the machine's GPUs are doing. It fails if the machine is silent.
func (d *Desk) renewRecord(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, max(d.Config.HeartbeatTimeout.D()/2, 10*time.Second))
	defer cancel()
	hello, err := d.hello(ctx)
	if err != nil {
		return err
	}
	// Ticks report what is wrong with the disk, and the next renewal tries again.
	_ = d.Home.Sync()
	_ = d.changeRecord(func(m *record.Machine) {
		m.Beat = d.Home.Now()
		// A problem that a ferry found keeps work away for a while. Then the machine gets another try.
		if m.Beat.Sub(m.Checked) > 2*d.Config.Beat() {
			m.Problem = ""
		}
		ferry.DescribeGPUs(m, hello)
	})
	return nil
}
