package ferry

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/spec"
)

// noteMachine tells ticks, and `fedsub nodes`, what was found on one of the user's own machines.
func (f *Ferry) noteMachine(change func(*record.Machine)) {
	cell := f.run.Home.Machine(f.job.Load().Remote.Host)
	if cell.Init() == nil {
		_, _ = cell.Update(func(m *record.Machine) error { // only a hint
			change(m)
			m.Checked = f.run.Home.Now()
			return nil
		})
	}
}

// admit waits until the machine is ready for the worker, or says why it will not be.
func (f *Ferry) admit(ctx context.Context) (refusal string) {
	for start := time.Now(); ctx.Err() == nil; _ = f.run.Home.Clock.Sleep(ctx, min(f.pace()+time.Since(start)/20, 5*time.Second)) {
		job := f.job.Load()
		if job.Stop != "" {
			return job.Stop
		}
		if job.Backend == spec.Vast && len(job.Remote.Endpoints) == 0 {
			f.say("booting")
			continue
		}
		var hello runner.Hello
		conn, err := f.link.connect(ctx)
		if err == nil {
			err = conn.Call(ctx, runner.MethodHello, struct{}{}, &hello)
		}
		switch {
		case ctx.Err() != nil:
		case job.Backend == spec.SSH:
			return f.admitHost(job, hello, err)
		case err != nil:
			f.say("booting, and SSH does not answer yet: %s", tame(err.Error()))
		case hello.Watchdog == "ok":
			return ""
		case hello.Watchdog == "":
			f.say("proving that it can destroy itself")
			_ = f.pulse(ctx, conn) // the first lease may be running out
		default:
			refusal = fmt.Sprintf("%s could not destroy itself if it had to: %s", job, tame(hello.Watchdog))
			_ = f.recordJob(func(_ *record.State, job *record.Job) { // or it goes as merely unused
				job.Halt(f.run.Home.Now(), "%s", refusal)
				job.Remote.Faulty = true
			})
			return refusal
		}
	}
	return ""
}

func (f *Ferry) admitHost(job *record.Job, hello runner.Hello, err error) (refusal string) {
	problem, busy := "", false
	g := f.run.Spec.Group(f.Agent.ID.Group)
	switch {
	case err != nil:
		problem = "it cannot be used: " + tame(err.Error())
	case len(job.Remote.Cards) > 0 && len(hello.Cards) == 0 && g.Precheck.IsZero():
		problem = "it has no usable GPU: " + tame(cmp.Or(hello.NoCards, "none is listed"))
	}
	f.noteMachine(func(m *record.Machine) {
		m.Problem = problem
		if err == nil {
			describe(m, hello)
		}
		busy = len(m.GPUs) > 0 && slices.ContainsFunc(job.Remote.Cards, func(card int) bool {
			return card >= len(m.GPUs) || slices.Contains(m.Busy, card)
		})
	})
	if problem == "" && busy {
		return "GPU busy"
	}
	return problem
}

// describe copies what a machine says of its GPUs.
func describe(m *record.Machine, hello runner.Hello) {
	m.GPUs, m.Busy = nil, nil
	for position, card := range hello.Cards[:min(len(hello.Cards), 64)] {
		m.GPUs = append(m.GPUs, tame(card.Name))
		if card.Busy {
			m.Busy = append(m.Busy, position)
		}
	}
}
