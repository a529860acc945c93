package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// A client's state and a strategy's config go into the hash of each update, so a task that gets
// either of them wrong makes a wrong model.

const stateFile = round.StateFolder + "/value"

// given is what a task gets beside its model.
type given struct{ state, config []byte }

func (g given) mixedInto(model []byte) []byte {
	if g.state == nil && g.config == nil {
		return model
	}
	return blend(model, g.state, g.config)
}

func nextState(update []byte) []byte { return blend("state", update) }

func configAfter(state []byte, client int) []byte {
	return fmt.Appendf(nil, `{"after":%q,"client":%d}`, state, client)
}

// readGiven is a command's look at its inputs.
func (r *runner) readGiven(task executor.Task) (g given) {
	if task.In != "" {
		g.state, _ = r.p.w.disk.ReadFile(task.In + "/" + stateFile)
		g.config, _ = r.p.w.disk.ReadFile(task.In + "/" + round.ConfigFile)
	}
	if inPlace := task.InPlace; inPlace != nil {
		maps.DeleteFunc(r.run.inPlace, func(name string, _ []byte) bool {
			prefix, _, _ := strings.Cut(name, ".")
			made, _ := strconv.Atoi(prefix)
			return made <= inPlace.Settled && !slices.Contains(inPlace.Kept, name)
		})
		g.state = r.run.inPlace[inPlace.Last]
	}
	return g
}

// put is a command's write, which meets none of the filesystem's faults.
func (p *process) put(path string, data []byte) error {
	delete(p.host.missing, path)
	return errors.Join(p.w.disk.Remove(path), p.w.disk.Create(path, data, 0o600))
}

// handInState leaves a client's next state where the task says.
func (r *runner) handInState(task executor.Task, state []byte, outcome *executor.Outcome) error {
	if task.InPlace != nil {
		r.run.inPlace[task.InPlace.Next], outcome.KeptState = state, true
		return nil
	}
	outcome.HandedIn = true
	// The folders may be left from an earlier try.
	_ = r.p.w.disk.Mkdir(task.Out, 0o700)
	_ = r.p.w.disk.Mkdir(task.Out+"/"+round.StateFolder, 0o700)
	return r.p.put(task.Out+"/"+stateFile, state)
}

// program is the executor of a strategy of the user's own.
type program struct {
	executor.Executor
	p   *process
	run *run
}

func (program) Close(context.Context) error { return nil }

// Run spoils its state first, so that a step which is cut short shows if that is ever kept.
func (s program) Run(ctx context.Context, task executor.Task) (outcome executor.Outcome) {
	w, statePath := s.p.w, task.Out+"/"+stateFile
	state, _ := w.disk.ReadFile(statePath)
	_ = s.p.put(statePath, blend("half done"))
	s.p.brink(20)
	if s.p.Sleep(ctx, w.between(0, pick(&w.scheduler, time.Second, 20*time.Second))) != nil {
		outcome.Stopped, outcome.Failure = true, "was stopped"
		return outcome
	}
	if s.run.strategyFailures > 0 && w.chance(0.5) {
		s.run.strategyFailures--
		outcome.Failure = "exited with code 1"
	} else if err := s.step(task, state); err != nil {
		outcome.Failure = "failed: " + err.Error()
	}
	return outcome
}

func (s program) step(task executor.Task, state []byte) error {
	disk := s.p.w.disk
	var listed []struct {
		Path    string
		Samples int64
	}
	listing, _ := disk.ReadFile(task.Env["FEDSUB_UPDATES"])
	base, err := disk.ReadFile(task.Params)
	if err := errors.Join(err, json.Unmarshal(listing, &listed)); err != nil {
		return err
	}
	var updates [][]byte
	var shares []int64
	for _, item := range listed {
		update, err := disk.ReadFile(item.Path)
		if err != nil {
			return err
		}
		updates, shares = append(updates, update), append(shares, item.Samples)
	}
	number, _ := strconv.Atoi(task.Env["FEDSUB_ROUND"])
	clients, _ := strconv.Atoi(task.Env["FEDSUB_CLIENTS"])
	model, state := step(base, state, number, updates, shares)
	configs := map[int]json.RawMessage{}
	for client := range clients {
		configs[client] = configAfter(state, client)
	}
	result, _ := json.Marshal(map[string]any{"client_config": configs})
	return errors.Join(s.p.put(task.Output, model), s.p.put(task.Out+"/"+stateFile, state), s.p.put(task.Result, result))
}

// givenWith is what a client must get with a checkpoint's model.
func (r *run) givenWith(c checkpoint, client int) given {
	g := given{state: c.states[client]}
	if r.Spec.Federate.HasOwnStrategy() && c.optimizer != nil {
		g.config = configAfter(c.optimizer, client)
	}
	return g
}

// scored checks each client's figure in the record of a model's scores.
func (w *world) scored(r *run, scores *record.RoundRecord) {
	c := r.checkpoints[scores.Round]
	for _, part := range scores.Clients {
		if want := scoreOf(r.givenWith(c, part.Client).mixedInto(c.model)); part.Metrics["score"] != want {
			w.fail(WholeModels, "client %d scored round %d of %s with another model or state", part.Client, scores.Round, r.ID)
		}
	}
}
