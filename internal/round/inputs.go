package round

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"time"

	"github.com/fedsub/fedsub/internal/record"
)

// Configs is what a strategy's program tells the next round's tasks.
type Configs struct {
	ForAll Config `json:"config,omitempty"`
	// ByClient goes over ForAll, key by key.
	ByClient map[int]Config `json:"client_config,omitempty"`
}

// Config is a JSON object.
type Config map[string]json.RawMessage

func (c Configs) of(client int) Config {
	config := Config{}
	maps.Copy(config, c.ForAll)
	maps.Copy(config, c.ByClient[client])
	return config
}

// Inputs says what a task gets beside its model.
type Inputs struct {
	// Any means that the folder has been made, and holds something.
	Any bool
	// InPlace is set if the client's state never leaves the worker's machine.
	InPlace *InPlace
}

// InPlace names the states of one client on a worker's machine. Each name begins with the round that made it.
type InPlace struct {
	// Last is the one that goes with the task's model, or empty.
	Last string
	// Kept are all that a kept model goes with. Of the others, those up to round Settled can never be committed.
	Kept    []string
	Settled int
}

// PrepareInputs fills the folder dir with the client's state, and with the config and the tensors
// that the strategy's program has left for it. If one of those is damaged, the run gives the model up.
func (c Closer) PrepareInputs(rounds *record.Rounds, task *Task, dir string) (Inputs, error) {
	if task.Model == nil {
		return Inputs{}, nil
	}
	inputs, err := c.prepareInputs(rounds, task, dir)
	if err == nil {
		return inputs, nil
	}
	// The fault may lie where the copies go, so only a look at the originals can tell of damage.
	return inputs, cmp.Or(c.verifyInputs(rounds, task), err)
}

// verifyInputs is Verify for what a task gets beside its model.
func (c Closer) verifyInputs(rounds *record.Rounds, task *Task) error {
	model := task.Model
	states, err := readClientStates(c.Run, model)
	if err == nil && c.isFromProgram(model) {
		err = c.checkOwnFiles(c.Run.Models(model.Optimizer), *model.OptimizerDigest)
	}
	if err != nil {
		return c.giveUpIfDamaged(rounds, model, err)
	}
	state := states[task.Client]
	err = c.checkTree(c.Run.Models(state.Folder), state.Digest)
	if err == nil {
		return nil
	}
	err = fmt.Errorf("the state of client %d: %w", task.Client, err)
	// The model before has the same state unless this round made it, and then a fall back would not help.
	isOlder := model.File == rounds.Newest().File && serialOf(state.Folder) < serialOf(model.File)
	if !isOlder || !c.damaged(err, rounds.Opened) {
		return c.giveUpIfDamaged(rounds, model, err)
	}
	_, _ = c.reopen(rounds, func(s *record.State, now time.Time) { // or the next try does
		s.Enter(now, record.Errored, fmt.Sprintf("%v; no checkpoint has a whole one, so put it back from a backup and "+
			"`fedsub resume`, or let `fedsub recover` go on from the model without the states", err))
	})
	return err
}

func (c Closer) isFromProgram(model *record.Model) bool {
	return c.Run.Spec.Federate.HasOwnStrategy() && model.Optimizer != ""
}

func (c Closer) prepareInputs(rounds *record.Rounds, task *Task, dir string) (inputs Inputs, err error) {
	states, err := readClientStates(c.Run, task.Model)
	if err != nil {
		return inputs, err
	}
	state := states[task.Client]
	if c.Run.Spec.StateStaysInPlace(task.Client) {
		inputs.InPlace = c.statesInPlace(rounds, task, state)
	}
	fromProgram := c.isFromProgram(task.Model)
	if state.Folder == "" && !fromProgram {
		return inputs, nil
	}
	inputs.Any = true
	if err := MakeFolders(c.Run.Home.FS, filepath.Dir(dir), dir); err != nil {
		return inputs, err
	}
	if err := c.copyTree(c.Run.Models(state.Folder), filepath.Join(dir, StateFolder), state.Digest); err != nil {
		return inputs, err
	}
	if fromProgram {
		err = c.handOver(task, dir)
	}
	return inputs, err
}

// handOver puts in dir what the strategy's program has left for a task. The closer verifies it.
func (c Closer) handOver(task *Task, dir string) error {
	left := c.Run.Models(task.Model.Optimizer)
	if hasFile(*task.Model.OptimizerDigest, ExtrasFile) {
		if _, err := c.linkOrCopy(filepath.Join(left, ExtrasFile), filepath.Join(dir, ExtrasFile)); err != nil {
			return err
		}
	}
	var configs Configs
	if err := readJSON(c.Run, filepath.Join(left, ConfigFile), &configs); err != nil {
		return err
	}
	return c.writeJSON(filepath.Join(dir, ConfigFile), configs.of(task.Client))
}

// writeJSON replaces a file that nobody reads yet.
func (c Closer) writeJSON(path string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if err := c.Run.Home.FS.Remove(path); err != nil {
		return err
	}
	return c.Run.Home.FS.Create(path, data, 0o600)
}

func (c Closer) statesInPlace(rounds *record.Rounds, task *Task, last clientState) *InPlace {
	client := task.Client
	inPlace := &InPlace{Last: last.InPlace, Settled: rounds.Committed()}
	if async := c.Run.Spec.Federate.Async; async != nil {
		inPlace.Settled -= async.MaxStaleness
	}
	for _, m := range rounds.Models {
		states, err := readClientStates(c.Run, m)
		if err != nil {
			inPlace.Settled = 0 // nothing goes, since any state might be that model's
		}
		if name := states[client].InPlace; name != "" {
			inPlace.Kept = append(inPlace.Kept, name)
		}
	}
	return inPlace
}
