package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// strategyRunner is a trainer's round.Program. The agent that ran the program last runs it again, so
// that a resident one lives in one place only. Any other takes over if that agent does not come.
type strategyRunner struct {
	*trainer
	// program is nil until the first step.
	program executor.Executor
	// dueSince is when the round with the serial dueSerial was first found due.
	dueSince  time.Time
	dueSerial int
}

// takeOverAfter is how long a round that is due is left to the agent which has the program running.
const takeOverAfter = 2 * time.Second

// Rank implements round.Program.
func (r *strategyRunner) Rank() int { return r.ID.Rank }

func (r *strategyRunner) ranLast(rounds *record.Rounds) bool {
	return rounds.Strategy.Rank != nil && *rounds.Strategy.Rank == r.ID.Rank
}

// Turn implements round.Program. A ferry is on the login node, so it has a turn only while no trainer
// runs anywhere better.
func (r *strategyRunner) Turn(s *record.State) time.Time {
	if r.dueSerial != s.Rounds.Serial {
		r.dueSerial, r.dueSince = s.Rounds.Serial, r.now()
	}
	switch {
	case r.Machine.Remote() && hasTrainersAtHome(&r.Run.Run, s):
		return r.now().Add(r.Config.Beat())
	case s.Rounds.Strategy.Rank == nil || r.ranLast(s.Rounds):
		return r.dueSince
	}
	return r.dueSince.Add(takeOverAfter)
}

func hasTrainersAtHome(r *record.Run, s *record.State) bool {
	return slices.ContainsFunc(s.Jobs, func(job *record.Job) bool {
		return r.Trains(job.Group()) && job.Remote == nil && job.HasStarted() && !job.Halted()
	})
}

// nextLook is when to see again whether the round is due. No tick can close it, and the last update
// may come from an agent that leaves it to this one.
func (r *strategyRunner) nextLook(rounds *record.Rounds) time.Time {
	if rounds.Strategy.Failures > 0 {
		return r.now().Add(min(r.Config.Beat(), time.Second))
	}
	if r.ranLast(rounds) {
		return r.now().Add(min(sys.Backoff(r.since(r.lastActive), time.Millisecond), takeOverAfter/2))
	}
	return r.now().Add(r.Config.Beat())
}

// endIfReplaced ends the program once another agent has run it.
func (r *strategyRunner) endIfReplaced(rounds *record.Rounds) {
	if rounds.Strategy.Rank != nil && !r.ranLast(rounds) {
		r.end()
	}
}

func (r *strategyRunner) end() {
	if r.program != nil {
		_ = r.program.Close(r.untilHalted) // it has no outputs to fetch
		r.program = nil
	}
}

// Step implements round.Program.
func (r *strategyRunner) Step(_ context.Context, step round.Step) (round.Verdict, error) {
	if r.program == nil {
		attempt := r.currentAttempt()
		program, err := r.OpenStrategy(&attempt)
		if err != nil {
			return round.Verdict{}, err
		}
		r.program = program
	}
	began := r.cachedState().Rounds
	obsolete := func(s *record.State) bool { return s.Rounds.Open() != step.Round || s.Rounds.Complete() }
	outcome := r.runTask(r.program, r.orderFor(step, began), obsolete)
	if !succeeded(outcome) && !r.halted() {
		r.sleep(2 * signalLag) // a signal that has ended the program may be on its way to this agent
	}
	switch {
	case r.halted():
		return round.Verdict{}, context.Cause(r.untilHalted)
	case outcome.TimedOut:
		return round.Verdict{}, r.Fail(fmt.Sprintf("took longer than federate.timeout (%s)", r.taskTimeout()))
	case outcome.Stopped:
		return round.Verdict{}, fs.ErrNotExist // as for any file of a round that has closed
	case !succeeded(outcome):
		return round.Verdict{}, r.Fail(outcome.Failure)
	}
	return r.readVerdict(step.Result)
}

func (r *strategyRunner) orderFor(step round.Step, rounds *record.Rounds) executor.Task {
	env := roundVariables(&r.Run.Spec, rounds, step.Round, clients.Count(&r.Run.Spec)) // a seed that no client has
	delete(env, "FEDSUB_CLIENT")
	state := filepath.Join(step.Out, round.StateFolder)
	env["FEDSUB_UPDATES"], env["FEDSUB_STATE"], env["FEDSUB_LAST_STATE"] = step.Updates, state, state
	return executor.Task{
		Key: step.Out, Env: env, Params: step.Model, Output: step.Output, Result: step.Result, Out: step.Out, Timeout: r.taskTimeout(),
	}
}

func (r *strategyRunner) readVerdict(path string) (round.Verdict, error) {
	data, err := r.Run.Home.FS.ReadAtMost(path, executor.MaxResultBytes+1)
	if errors.Is(err, fs.ErrNotExist) {
		return round.Verdict{}, nil
	}
	err = blameIfUnreadable("$FEDSUB_RESULT", err)
	if sys.Transient(err) {
		return round.Verdict{}, err
	}
	var verdict round.Verdict
	if err == nil {
		verdict, err = parseVerdict(data, clients.Count(&r.Run.Spec))
	}
	if err != nil {
		return verdict, r.Fail("wrote a bad $FEDSUB_RESULT: " + err.Error())
	}
	return verdict, nil
}

// Fail implements round.Program. It adds the end of the program's log.
func (r *strategyRunner) Fail(reason string) round.ProgramFailure {
	reason += " (it ran on " + r.Run.Home.Self.Host + ")"
	if line := lastLine(r.Run.StrategyLog()); line != "" {
		reason += "; its log ends " + strconv.Quote(line)
	}
	return round.ProgramFailure(fmt.Sprintf("%s; see `fedsub logs %s --strategy`", reason, r.Run.ID))
}

// lastLine returns the last line of a log that has any text, or as much of it as a reason has room for.
func lastLine(log string) string {
	const longest = 300
	file, err := os.Open(log)
	if err != nil {
		return ""
	}
	defer file.Close()
	size, _ := file.Seek(0, io.SeekEnd)
	tail := make([]byte, min(size, longest))
	n, _ := file.ReadAt(tail, size-int64(len(tail)))
	text := strings.TrimSpace(string(tail[:n]))
	return text[strings.LastIndexByte(text, '\n')+1:]
}
