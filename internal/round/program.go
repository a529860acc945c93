package round

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/closing"
	"github.com/fedsub/fedsub/internal/sys"
)

// Program runs a strategy of the user's own. Only a trainer's agent can.
type Program interface {
	// Rank is that trainer's.
	Rank() int
	// Turn says from when on this process may close the round, which is due. It leaves a round
	// to a better placed agent for a while.
	Turn(*record.State) time.Time
	// Step closes one round. The error is a ProgramFailure if the program is to blame.
	Step(context.Context, Step) (Verdict, error)
	// Fail blames the program for a bad output.
	Fail(reason string) ProgramFailure
}

// Step is what the program gets, and where it writes. All but Round are paths.
type Step struct {
	Round int
	// Model is the newest one, and Updates a JSON list of what the clients made of it.
	Model, Updates string
	Output, Result string
	// Out takes the extras for the next round, and has a copy of the program's state in StateFolder.
	Out string
}

// Verdict is what the program has said in its result.
type Verdict struct {
	Metrics map[string]float64
	NaN     []string
	Configs Configs
	// Clients are the next round's, ascending, and Stop is why there is to be none.
	Clients []int
	Stop    string
}

// ProgramFailure completes the sentence "the strategy ...".
type ProgramFailure string

func (f ProgramFailure) Error() string { return "the strategy " + string(f) }

// listedUpdate is an item of the list that the program reads.
type listedUpdate struct {
	Client  int    `json:"client"`
	Samples *int64 `json:"samples"`
	// Metrics has numbers and texts. A value that is not finite is the text "NaN".
	Metrics map[string]any `json:"metrics"`
	Path    string         `json:"path"`
	Extras  string         `json:"extras,omitempty"`
	Buffers []string       `json:"buffers"`
}

// runProgram stages the next model, as the user's program makes it of a batch. The program works on
// a copy of its state, which becomes the model's Optimizer, so the two commit together.
func (c Closer) runProgram(ctx context.Context, rounds *record.Rounds, b *batch) (*record.Model, error) {
	stem, last := c.stem(rounds), rounds.Newest()
	dir := stem + "step"
	defer func() { _ = c.Run.Home.FS.Remove(dir) }() // or Tidy does
	step := Step{
		Round: b.summary.Round, Model: c.Run.Models(last.File), Updates: filepath.Join(dir, "updates.json"),
		Output: filepath.Join(dir, "output"+filepath.Ext(last.File)), Result: filepath.Join(dir, "result.json"), Out: filepath.Join(dir, "out"),
	}
	if err := c.prepareStep(rounds, b, step); err != nil {
		return nil, err
	}
	verdict, err := c.Program.Step(ctx, step)
	if err != nil {
		return nil, c.excuseProgram(rounds, err)
	}
	model, err := c.adoptOutput(ctx, rounds, b, step, stem+stagedModel)
	if err != nil {
		return nil, c.excuseProgram(rounds, err)
	}
	model.NextClients = verdict.Clients
	addVerdict(&b.summary, verdict)
	return model, c.adoptOut(ctx, model, step.Out, stem+"strategy", verdict.Configs)
}

// prepareStep verifies all that the program will read, but for the model, and lists the updates.
func (c Closer) prepareStep(rounds *record.Rounds, b *batch, step Step) error {
	state := filepath.Join(step.Out, StateFolder)
	if err := MakeFolders(c.Run.Home.FS, c.Run.Models(), state); err != nil {
		return err
	}
	if last := rounds.Newest(); last.Optimizer != "" {
		left := c.Run.Models(last.Optimizer)
		err := c.checkOwnFiles(left, *last.OptimizerDigest)
		if err == nil {
			err = c.copyTree(filepath.Join(left, StateFolder), state, subfolder(*last.OptimizerDigest, StateFolder))
		}
		if err != nil {
			// The fault may lie where the copy goes, so only a look at the original can tell of damage.
			return cmp.Or(c.blameModel(rounds, c.checkTree(left, *last.OptimizerDigest)), err)
		}
	}
	var list []listedUpdate
	for _, i := range b.used() {
		u := b.updates[i]
		err := c.checkFile(b.path(u.File), b.path(u.File), u.Digest)
		if err == nil {
			err = c.checkOwnFiles(b.path(u.Out), u.OutDigest)
		}
		if err != nil {
			return c.blameUpdate(b, i, err)
		}
		list = append(list, b.listed(u))
	}
	return c.writeJSON(step.Updates, list)
}

func (b *batch) listed(u Update) listedUpdate {
	item := listedUpdate{Client: u.Client, Samples: u.Samples, Metrics: map[string]any{}, Path: b.path(u.File), Buffers: append([]string{}, u.Buffers...)}
	for name, value := range u.Metrics {
		item.Metrics[name] = value
	}
	for name, text := range u.Texts {
		item.Metrics[name] = text
	}
	for _, name := range u.NaN {
		item.Metrics[name] = "NaN"
	}
	if hasFile(u.OutDigest, ExtrasFile) {
		item.Extras = filepath.Join(b.path(u.Out), ExtrasFile)
	}
	return item
}

// excuseProgram returns, in place of a program's failure, a cause of it that is not the program's.
func (c Closer) excuseProgram(rounds *record.Rounds, err error) error {
	var failure ProgramFailure
	if !errors.As(err, &failure) {
		return err
	}
	last := rounds.Newest()
	if noRoom := c.Run.Room(last.Digest.Size); noRoom != nil {
		return noRoom
	}
	if damage := c.checkModel(last); damage != nil {
		return c.blameModel(rounds, damage)
	}
	return err
}

// adoptOutput checks the program's output as an update is checked, and stages it with the model's own
// format, types and order.
func (c Closer) adoptOutput(ctx context.Context, rounds *record.Rounds, b *batch, step Step, staged string) (*record.Model, error) {
	result, err := c.Weights.Run(ctx, aggregate.Request{
		Inputs: []aggregate.Input{{Path: step.Output, Weight: 1}}, Base: step.Model, BaseDigest: &rounds.Newest().Digest,
		Step: step.Round, Output: staged, Sync: true,
	})
	var fault *aggregate.InputError
	switch {
	case err == nil:
		return c.nameResult(staged, result, &b.summary)
	case ctx.Err() != nil:
		return nil, err
	case errors.As(err, &fault) && fault.Index < 0:
		return nil, c.blameModel(rounds, err)
	case fault != nil && errors.Is(err, fs.ErrNotExist):
		return nil, c.Program.Fail("wrote no model to $FEDSUB_OUTPUT")
	case sys.Transient(err):
		return nil, err
	}
	return nil, c.Program.Fail("gave a bad model: " + strings.ReplaceAll(err.Error(), step.Output, "$FEDSUB_OUTPUT"))
}

// adoptOut stages the program's state, its extras and its configs as the model's Optimizer.
func (c Closer) adoptOut(ctx context.Context, model *record.Model, out, staged string, configs Configs) error {
	// The folder is gone if the program has left nothing in it.
	if err := MakeFolders(c.Run.Home.FS, c.Run.Models(), out); err != nil {
		return err
	}
	if err := c.writeJSON(filepath.Join(out, ConfigFile), configs); err != nil {
		return err
	}
	digest, err := SealOut(ctx, c.Weights, out)
	if err != nil && !sys.Transient(err) && ctx.Err() == nil {
		return c.Program.Fail("left " + err.Error())
	} else if err != nil {
		return err
	}
	model.Optimizer, model.OptimizerDigest = filepath.Base(staged), &digest
	return c.Run.Home.FS.Rename(out, staged)
}

// addVerdict lays the program's metrics over the means of the workers'.
func addVerdict(summary *record.RoundRecord, verdict Verdict) {
	all := record.WithNaN(summary.Metrics, summary.NaN)
	maps.Copy(all, record.WithNaN(verdict.Metrics, verdict.NaN))
	summary.Metrics, summary.NaN = map[string]float64{}, nil
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if math.IsNaN(all[name]) {
			summary.NaN = append(summary.NaN, name)
		} else {
			summary.Metrics[name] = all[name]
		}
	}
	summary.Stop = verdict.Stop
}

func (c Closer) noteProgramFailure(rounds *record.Rounds, failure ProgramFailure) (*record.State, error) {
	retries := c.Run.Spec.Group(c.Run.Spec.Federate.Group).Retries
	state, err := c.Run.Change(func(s *record.State) error {
		if isSuperseded(rounds, s) {
			return errSuperseded
		}
		closing.NoteStrategyFailure(s, retries, string(failure), c.Run.Home.Now())
		return nil
	})
	if err != nil {
		return nil, err
	}
	return state, nil
}
