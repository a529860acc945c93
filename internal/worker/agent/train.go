package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// firstModelWait is how long other ranks leave round 0 to rank 0, so that the first model does
// not depend on who started first.
const firstModelWait = 10 * time.Second

// trainer is an attempt of the federated group.
type trainer struct {
	*Agent
	exec executor.Executor
	// whole is the last model that was found to match its checksums.
	whole string
	// held is a client that this attempt has taken and not delivered, and heldIn its inbox.
	held   int
	heldIn string
	// unsure means that a take of this attempt may stand though it does not know of one.
	unsure bool
}

func (a *Agent) closer() round.Closer {
	return round.Closer{Run: a.Run, Weights: a.Weights, Config: a.Config}
}

// train serves round after round.
func (a *Agent) train(exec executor.Executor) ending {
	t, home := &trainer{Agent: a, exec: exec}, a.Run.Home
	if a.Restarted {
		a.free(a.look())
	}
	// closeAt is when to try to close the round: after a delivery, and at the start, since the
	// agent before may have died in the act.
	active := home.Now()
	closeAt := active
	for first := true; ; first = false {
		s := a.look()
		switch {
		case a.stopped.Err() != nil:
			return a.or(ending{})
		case s.Rounds.Complete():
			return ending{cause: record.Done}
		case s.Job(a.Job) != nil && s.Job(a.Job).Drain && !first:
			return ending{cause: record.Moved, reason: "the rank moved back to the cluster"}
		}
		in, client, found, err := t.next(s)
		if found {
			var end *ending
			end, err = t.turn(s, in, client)
			if end != nil {
				return *end
			}
			active = home.Now()
			closeAt = active
			if err == nil && clients.Pooled(&a.Run.Spec) && len(in.Owing()) > 0 {
				continue
			}
		}
		wake := home.Now().Add(a.Config.Beat())
		switch {
		case err != nil:
			if !sys.MaybeStale(err) {
				a.Log.WithError(err).Warn("cannot do the round's task, and will try again")
			}
			wake = home.Now().Add(min(a.Config.Beat(), 500*time.Millisecond))
		case s.Rounds.Open() == 0:
			wake = home.Now().Add(min(a.Config.Beat(), firstModelWait/4))
		}
		if !closeAt.IsZero() && !home.Now().Before(closeAt) {
			closeAt = t.close(s)
		}
		if !closeAt.IsZero() && closeAt.Before(wake) {
			wake = closeAt
		}
		news := func(next *record.State) bool {
			job := next.Job(a.Job)
			return next.Rounds.Inbox != s.Rounds.Inbox || next.LastEntry != s.LastEntry || job != nil && job.Drain
		}
		if a.await(active, wake, news) && a.known().Rounds.Inbox != s.Rounds.Inbox {
			active, closeAt = home.Now(), time.Time{}
		}
	}
}

// next finds a client to train.
func (t *trainer) next(s *record.State) (in *round.Inbox, client int, found bool, err error) {
	in, err = round.List(t.Run, s.Rounds)
	if err != nil {
		return nil, 0, false, err
	}
	attempt := t.current()
	if t.heldIn == in.Name && slices.Contains(in.Owing(), t.held) {
		return in, t.held, true, nil
	}
	// The ferry before this one can take a client for the attempt until it learns that it is replaced.
	if t.Machine.OutlivesAgent() || t.unsure {
		client, found, err = in.Held(t.ID.Rank, attempt.N)
	}
	if !found && err == nil && (in.Round > 0 || t.ID.Rank == 0 || t.Run.Home.Now().Sub(attempt.Start) > firstModelWait) {
		client, found, err = in.Take(t.ID.Rank, attempt.N, clients.PlaceOf(&attempt))
	}
	t.unsure = err != nil
	if found {
		t.held, t.heldIn = client, in.Name
	}
	return in, client, found, err
}

// turn trains one client and delivers its update. It returns an ending if the attempt is over,
// and an error if the turn is to be tried again.
func (t *trainer) turn(s *record.State, in *round.Inbox, client int) (*ending, error) {
	home, model := t.Run.Home, s.Rounds.Newest()
	task, dir, err := t.task(s, in, client)
	defer t.clear(dir)
	if err != nil {
		return nil, err
	}
	update := round.Update{Contribution: record.Contribution{Client: client, Rank: t.ID.Rank, Attempt: t.current().N, Start: home.Now()}}
	moot := func(next *record.State) bool { return next.Rounds.Inbox != in.Name }
	outcome := t.run(t.exec, task, moot)
	during := fmt.Sprintf(" in round %d", in.Round)
	if outcome.Stopped && !outcome.TimedOut || t.stopped.Err() != nil {
		return nil, nil // superseded, or the agent is leaving
	}
	if outcome.Failure == "" && outcome.Err == nil {
		update.End, update.Download, update.Upload = home.Now(), outcome.Download.Seconds(), outcome.Upload.Seconds()
		err = t.persistWhile(moot, "check the update", func() error { return t.inspect(&update, task, model) })
		if err == nil {
			return nil, t.deliver(in, &update, task.Output, outcome, moot)
		} else if sys.Transient(err) || t.stopped.Err() != nil {
			return nil, err
		}
		outcome.Failure, during = "gave a bad update"+during+": "+err.Error(), ""
	}
	// A command that fails for lack of room has not failed: it runs again once there is some.
	var size int64
	if model != nil {
		size = model.Digest.Size
	}
	if full := t.Run.Room(size); full != nil && outcome.Err == nil {
		_ = home.FS.Remove(dir)
		t.awaitRoom(size)
		return nil, full
	}
	// Nor has one that was given a damaged model.
	if model != nil && outcome.Err == nil {
		if err := t.closer().Verify(s.Rounds, model); err != nil {
			t.whole = ""
			return nil, err
		}
	}
	return new(t.failed(outcome, during)), nil
}

func (t *trainer) task(s *record.State, in *round.Inbox, client int) (task executor.Task, dir string, err error) {
	f, model := t.Run.Spec.Federate, s.Rounds.Newest()
	task = executor.Task{Key: in.Key(client), Init: model == nil, State: fmt.Sprint(t.ID.Group, ".", client), Timeout: f.Timeout.D()}
	task.Env = roundEnv(&t.Run.Spec, in.Round, client)
	dir, err = t.taskDir(task.Key)
	if err != nil {
		return task, "", err
	}
	extension := "." + cmp.Or(f.Init.Format, "safetensors")
	if model != nil {
		if model.File != t.whole {
			if err := t.closer().Verify(s.Rounds, model); err != nil {
				return task, dir, err
			}
			t.whole = model.File
		}
		extension = filepath.Ext(model.File)
		task.Params, err = t.lend(model, dir)
	}
	task.Output, task.Result = filepath.Join(dir, "output"+extension), filepath.Join(dir, "result.json")
	return task, dir, err
}

func roundEnv(s *spec.Spec, number, client int) map[string]string {
	return map[string]string{
		"FEDSUB_ROUND": strconv.Itoa(number), "FEDSUB_CLIENT": strconv.Itoa(client),
		"FEDSUB_CLIENTS": strconv.Itoa(clients.Count(s)), "FEDSUB_SEED": strconv.FormatInt(clients.Seed(s, number, client), 10),
	}
}

// inspect reads and checks what the command wrote. Only an error of the filesystem is sys.Transient.
func (t *trainer) inspect(u *round.Update, task executor.Task, model *record.Model) error {
	result, err := t.readResult(task.Result)
	if err != nil {
		return err
	}
	u.Samples, u.Metrics, u.Buffers = result.samples, result.metrics, result.buffers
	if u.Samples != nil && *u.Samples == 0 && !task.Init {
		return nil
	}
	base := ""
	if model != nil {
		base = t.Run.Models(model.File) // the command may have moved or replaced what it was lent
	}
	u.Digest, err = t.Weights.Check(t.stopped, task.Output, base)
	var fault *aggregate.InputError
	switch {
	case errors.As(err, &fault) && fault.Index < 0 && !sys.Transient(err):
		t.whole = "" // the model is at fault, which the next turn finds out
		return fmt.Errorf("%w: %w", syscall.EIO, err)
	case (fault == nil || fault.Index >= 0) && errors.Is(err, fs.ErrNotExist):
		return errors.New("it wrote no model to $FEDSUB_OUTPUT")
	case fault == nil || fault.Index >= 0:
		return unreadable("$FEDSUB_OUTPUT", err)
	}
	return err
}

// persistWhile is persist for a step that a closed round makes pointless.
func (t *trainer) persistWhile(moot func(*record.State) bool, what string, step func() error) (err error) {
	tries := 0
	_ = t.persist(t.stopped, what, func() error {
		err = step()
		if err != nil && moot(t.look()) {
			return nil
		}
		// Only room is worth waiting for. After any other fault the turn starts over.
		tries++
		if tries > 8 && !sys.Full(err) {
			return nil
		}
		return err
	})
	return err
}

func (t *trainer) deliver(in *round.Inbox, u *round.Update, output string, outcome executor.Outcome, moot func(*record.State) bool) error {
	if u.Digest.Size == 0 {
		output = ""
	}
	err := t.persistWhile(moot, "deliver the update", func() error {
		// A worker that was given up on changes nothing.
		w, err := t.Run.Worker(t.ID).Read()
		if err == nil {
			err = t.owns(w.Value, t.current())
		}
		if err == nil {
			err = in.Deliver(u, output)
		}
		return err
	})
	if err == nil {
		t.heldIn = ""
		t.progressed(outcome.Versions)
	}
	return err
}

// close tries to close the round, and returns when to try again, or zero.
func (t *trainer) close(s *record.State) time.Time {
	home := t.Run.Home
	closing, err := t.closer().Close(t.stopped, s)
	if err != nil {
		if t.stopped.Err() == nil && !sys.MaybeStale(err) {
			t.trouble(round.Subject, err)
		}
		return home.Now().Add(min(t.Config.Beat(), 2*time.Second))
	}
	if next := closing.State; next != nil {
		if model := next.Rounds.Newest(); model != nil && next.Rounds.Open() > s.Rounds.Open() {
			t.whole = model.File // this process has just written it
		}
		t.tidying.start(home.Clock, func() { _ = round.Tidy(t.Run, next) }) // or the next closer does
		scoring := slices.ContainsFunc(next.Jobs, func(job *record.Job) bool { return t.Run.Evaluates(job.Parts[0].Group) })
		if next.Rounds.Unscored() != nil && !scoring && len(next.Wants) == 0 && next.Groups[spec.EvaluateGroup].Outcome == "" {
			t.watch(next, true)
		}
	}
	return closing.Again
}
