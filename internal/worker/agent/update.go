package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// trainClient trains one client and delivers its update. It returns an ending if the attempt is
// over, and an error if the client is to be tried again.
func (t *trainer) trainClient(s *record.State, inbox *round.Inbox, client int) (*ending, error) {
	dir, err := t.makeTaskDir(inbox.Key(client))
	if err != nil {
		return nil, err
	}
	defer t.removeTaskDir(dir)
	task, err := t.prepareTask(s.Rounds, inbox, client, dir)
	if err != nil {
		return nil, err
	}
	update := round.Update{Contribution: record.Contribution{Client: client, Rank: t.ID.Rank, Attempt: t.currentAttempt().N, Start: t.now()}}
	roundClosed := func(next *record.State) bool { return next.Rounds.Inbox != inbox.Name || next.Rounds.Complete() }
	outcome := t.runTask(t.exec, task, roundClosed)
	superseded := outcome.Stopped && !outcome.TimedOut
	if superseded || t.halted() {
		return nil, nil
	}
	during := fmt.Sprintf(" in round %d", inbox.Round)
	if !succeeded(outcome) {
		return t.judgeFailure(s.Rounds, outcome, during, dir)
	}

	update.End, update.Download, update.Upload = t.now(), outcome.Transfer.Down.Time.Seconds(), outcome.Transfer.Up.Time.Seconds()
	err = t.retryWithinRound(roundClosed, "check the update", func() error { return t.checkUpdate(&update, task, s.Rounds.Newest()) })
	if err != nil {
		if sys.Transient(err) || t.halted() {
			return nil, err
		}
		outcome.Failure = "gave a bad update" + during + ": " + err.Error()
		return t.judgeFailure(s.Rounds, outcome, "", dir)
	}
	err = t.retryWithinRound(roundClosed, "deliver the update", func() error { return t.deliver(inbox, &update, task.Output) })
	if err != nil {
		return nil, err
	}
	t.heldInbox = ""
	t.noteProgress(outcome.Versions)
	return nil, nil
}

// prepareTask describes a client's task, and puts the model for it in dir.
func (t *trainer) prepareTask(rounds *record.Rounds, inbox *round.Inbox, client int, dir string) (executor.Task, error) {
	model := rounds.Newest()
	task := executor.Task{
		Key:     inbox.Key(client),
		Init:    model == nil,
		Env:     roundVariables(&t.Run.Spec, rounds, inbox.Round, client),
		State:   fmt.Sprint(t.ID.Group, ".", client),
		Result:  filepath.Join(dir, "result.json"),
		Timeout: t.taskTimeout(),
		Epoch:   rounds.Epoch,
	}
	if model == nil {
		task.Output = filepath.Join(dir, "output."+cmp.Or(t.Run.Spec.Federate.Init.Format, "safetensors"))
		return task, nil
	}
	if model.File != t.verifiedModel {
		if err := t.closer().Verify(rounds, model); err != nil {
			return task, err
		}
		t.verifiedModel = model.File
	}
	task.Output = filepath.Join(dir, "output"+filepath.Ext(model.File))
	var err error
	task.Params, err = t.linkModel(model, dir)
	return task, err
}

// judgeFailure returns the ending for a task that failed. If the fault was a full disk or a damaged
// model, and so not the command's, it returns an error instead, and the client is tried again.
func (t *trainer) judgeFailure(rounds *record.Rounds, outcome executor.Outcome, during, dir string) (*ending, error) {
	model := rounds.Newest()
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
		if err := t.closer().Verify(rounds, model); err != nil {
			t.verifiedModel = ""
			return nil, err
		}
	}
	return new(t.explainFailure(outcome, during)), nil
}

// checkUpdate reads and checks what the command wrote, and fills in u. An error that is not the
// command's fault is sys.Transient.
func (t *trainer) checkUpdate(u *round.Update, task executor.Task, model *record.Model) error {
	result, err := t.readResult(task.Result)
	if err != nil {
		return err
	}
	u.Samples, u.Metrics, u.NaN, u.Buffers = result.samples, result.metrics, result.nan, result.buffers
	if t.Run.Format > 1 { // older builds would drop them
		u.Texts, u.Stop = result.texts, result.stop
	}
	hadNoSamples := u.Samples != nil && *u.Samples == 0
	if hadNoSamples && !task.Init {
		return nil
	}
	base := ""
	if model != nil {
		base = t.Run.Models(model.File) // the command may have moved or replaced its link
	}
	u.Digest, err = t.Weights.Check(t.untilHalted, task.Output, base)
	var input *aggregate.InputError
	baseAtFault := errors.As(err, &input) && input.Index < 0
	switch {
	case baseAtFault && sys.Transient(err):
		return err
	case baseAtFault:
		t.verifiedModel = "" // so that the next try verifies the model, and falls back from it
		return fmt.Errorf("%w: %w", syscall.EIO, err)
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("it wrote no model to $FEDSUB_OUTPUT")
	}
	return blameIfUnreadable("$FEDSUB_OUTPUT", err)
}

// deliver puts a checked update in the inbox, unless the worker has been given up on.
func (t *trainer) deliver(inbox *round.Inbox, u *round.Update, output string) error {
	w, err := t.Run.Worker(t.ID).Read()
	if err != nil {
		return err
	}
	if err := t.checkOwnership(w.Value, t.currentAttempt()); err != nil {
		return err
	}
	hasFile := u.Digest.Size > 0
	if !hasFile {
		output = ""
	}
	return inbox.Deliver(u, output)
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
