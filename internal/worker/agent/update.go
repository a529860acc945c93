package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// doTask trains one client, or scores a model on it, and delivers the report. It returns an ending
// if the attempt is over, and an error if the task is to be tried again.
func (t *trainer) doTask(rounds *record.Rounds, task *round.Task) (*ending, error) {
	dir, err := t.makeTaskDir(task.Key())
	if err != nil {
		return nil, err
	}
	defer t.removeTaskDir(dir)
	order, err := t.prepareTask(rounds, task, dir)
	if err != nil {
		return nil, err
	}
	update := round.Update{Contribution: record.Contribution{Client: task.Client, Rank: t.ID.Rank, Attempt: t.currentAttempt().N, Start: t.now()}}
	outcome := t.runTask(t.exec, order, task.Obsolete)
	update.End, update.Download, update.Upload = t.now(), outcome.Transfer.Down.Time.Seconds(), outcome.Transfer.Up.Time.Seconds()
	s := t.readState()
	superseded := outcome.Stopped && !outcome.TimedOut || succeeded(outcome) && task.Obsolete(s)
	missedItsRound := superseded && !t.halted() && !s.Rounds.Complete()
	t.noteEffort(task, update.Contribution, outcome.Transfer, missedItsRound)
	if superseded || t.halted() {
		return nil, nil
	}
	during := fmt.Sprintf(" in round %d", task.Round)
	if task.Scores {
		during = fmt.Sprintf(" for the model of round %d", task.Round)
	}
	if !succeeded(outcome) {
		return t.judgeFailure(task, outcome, during, dir)
	}
	if outcome.LostState && order.InPlace != nil {
		t.reportLostState(task.Client)
	}

	err = t.retryWithinRound(task.Obsolete, "check the update", func() error { return t.checkReport(&update, task, order, outcome) })
	if err != nil {
		if sys.Transient(err) || t.halted() {
			return nil, err
		}
		outcome.Failure = "gave a bad update" + during + ": " + err.Error()
		if task.Scores {
			outcome.Failure = "gave bad scores" + during + ": " + err.Error()
		}
		return t.judgeFailure(task, outcome, "", dir)
	}
	err = t.retryWithinRound(task.Obsolete, "deliver the update", func() error { return t.deliver(task, &update, order) })
	if err != nil {
		return nil, err
	}
	t.held = nil
	t.noteProgress(outcome.Versions)
	return nil, nil
}

// judgeFailure returns the ending for a task that failed. If the fault was a full disk or a damaged
// model, and so not the command's, it returns an error instead, and the client is tried again.
func (t *trainer) judgeFailure(task *round.Task, outcome executor.Outcome, during, dir string) (*ending, error) {
	model := task.Model
	commandEnded := outcome.Err == nil
	var updateSize int64
	if model != nil {
		updateSize = model.Digest.Size
	}
	noRoom := t.Run.Room(updateSize)
	if noRoom != nil && commandEnded {
		_ = t.Run.Home.FS.Remove(dir)
		t.awaitRoom(updateSize)
		return nil, noRoom
	}
	if model != nil && commandEnded {
		if err := t.verifyIfKept(model); err != nil {
			return nil, err
		}
	}
	return new(t.explainFailure(outcome, during)), nil
}

// verifyIfKept checks a task's model. With async, clean-up may have removed it by now, which is no damage.
func (t *trainer) verifyIfKept(model *record.Model) error {
	rounds := t.readState().Rounds
	overtaken := t.Run.Spec.Federate.Async != nil && rounds.Model(model.Round) == nil
	if overtaken {
		return nil
	}
	return t.closer().Verify(rounds, model)
}

// checkReport reads and checks what the command wrote, and fills in u. An error that is not the
// command's fault is sys.Transient.
func (t *trainer) checkReport(u *round.Update, task *round.Task, order executor.Task, outcome executor.Outcome) error {
	result, err := t.readResult(order.Result)
	if err != nil {
		return err
	}
	u.Samples, u.Metrics, u.NaN, u.Buffers = result.samples, result.metrics, result.nan, result.buffers
	if t.Run.Format > 1 { // older builds would drop them
		u.Texts, u.Stop, u.MayHelp = result.texts, result.stop, !t.Machine.Remote()
		u.Sent, u.Received = outcome.Transfer.Down.Bytes, outcome.Transfer.Up.Bytes
	}
	hadNoSamples := u.Samples != nil && *u.Samples == 0
	switch {
	case hadNoSamples && !order.Init:
		return nil
	case task.Scores && len(result.metrics)+len(result.nan) == 0:
		return errors.New(`with no $FEDSUB_OUTPUT a task is to score the model, and write to $FEDSUB_RESULT as in {"samples": 600, "metrics": {"accuracy": 0.9}}`)
	case task.Scores:
		return nil
	}
	if err := t.checkOutput(u, task, order.Output); err != nil {
		return err
	}
	if outcome.KeptState && order.InPlace != nil {
		u.StateInPlace = order.InPlace.Next
	}
	if outcome.HandedIn {
		u.OutDigest, err = round.SealOut(t.untilHalted, t.Weights, order.Out)
	}
	return blameIfUnreadable("$FEDSUB_NEXT_STATE", err)
}

func (t *trainer) checkOutput(u *round.Update, task *round.Task, output string) (err error) {
	like := task.Model
	if like != nil && t.Run.Spec.Federate.Async != nil {
		like = t.readState().Rounds.Newest() // its own may be gone
	}
	base := ""
	if like != nil {
		base = t.Run.Models(like.File) // the command may have moved or replaced its link
	}
	u.Digest, err = t.Weights.Check(t.untilHalted, output, base)
	var input *aggregate.InputError
	baseAtFault := errors.As(err, &input) && input.Index < 0
	switch {
	case baseAtFault:
		_ = t.verifyIfKept(like) // which falls back from a damaged one
		return fmt.Errorf("%w: %w", syscall.EIO, err)
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("it wrote no model to $FEDSUB_OUTPUT")
	}
	return blameIfUnreadable("$FEDSUB_OUTPUT", err)
}

// deliver puts a checked update in the inbox, unless the worker has been given up on.
func (t *trainer) deliver(task *round.Task, u *round.Update, order executor.Task) error {
	w, err := t.Run.Worker(t.ID).Refresh(t.ownRecord)
	if err != nil {
		return err
	}
	t.ownRecord = w
	if err := t.checkOwnership(w.Value, t.currentAttempt()); err != nil {
		return err
	}
	var output, out string
	if u.Digest.Size > 0 {
		output = order.Output
	}
	if u.OutDigest.IsFolder() {
		out = order.Out
	}
	return task.Deliver(u, output, out)
}

// retryWithinRound is retry for a step that is of no use once the round has closed. It waits for
// room on the disk as long as the round is open. After a few other faults it gives up, and the
// client is trained again.
func (t *trainer) retryWithinRound(roundClosed obsoleteFunc, what string, step func() error) error {
	const maxRetries = 8
	var last error
	failures := 0
	_ = t.retry(t.untilHalted, what, func() error {
		last = step()
		if last == nil || roundClosed(t.readState()) {
			return nil
		}
		failures++
		if failures > maxRetries && !sys.Full(last) {
			return nil
		}
		return last
	})
	return last
}
