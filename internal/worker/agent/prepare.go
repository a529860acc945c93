package agent

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// prepareTask describes a task for the executor, and puts its model and its inputs in dir.
func (t *trainer) prepareTask(rounds *record.Rounds, task *round.Task, dir string) (executor.Task, error) {
	f, model := t.Run.Spec.Federate, task.Model
	order := executor.Task{
		Key:     task.Key(),
		Init:    model == nil,
		Scores:  task.Scores,
		Env:     roundVariables(&t.Run.Spec, rounds, task.Round, task.Client),
		State:   fmt.Sprint(t.ID.Group, ".", task.Client),
		Result:  filepath.Join(dir, "result.json"),
		Timeout: t.taskTimeout(),
		Epoch:   rounds.Epoch,
	}
	order.Env["FEDSUB_SEED"] = strconv.FormatInt(task.Seed, 10)
	drawIsSecret := f.Privacy != nil && f.Fraction < 1
	if selected := formatRanges(task.Selected); len(selected) <= maxSelectedText && !drawIsSecret {
		order.Env["FEDSUB_SELECTED"] = selected
	}
	if model == nil {
		// The first model's task may hand in a state as any other does, but nothing keeps it.
		order.Output, order.Out = filepath.Join(dir, "output."+cmp.Or(f.Init.Format, "safetensors")), filepath.Join(dir, "out")
		if t.Run.Spec.StateStaysInPlace(task.Client) {
			order.InPlace = &executor.InPlace{Next: "0"}
		}
		return order, nil
	}
	if !task.Scores {
		order.Output, order.Out = filepath.Join(dir, "output"+filepath.Ext(model.File)), filepath.Join(dir, "out")
		order.Pace = executor.Shorten(f.Pace.D(), t.lastUpload)
	}
	// The closer verifies each model as it averages. After a resume the model has lain for long, and
	// a look now may save a whole round.
	if rounds.First && model.Round > 0 && model.File != t.verifiedModel {
		if err := t.verifyIfKept(model); err != nil {
			return order, err
		}
		t.verifiedModel = model.File
	}
	var err error
	order.Params, err = t.linkModel(model, dir)
	if err != nil {
		return order, cmp.Or(t.verifyIfKept(model), err)
	}
	return order, t.addInputs(&order, rounds, task, filepath.Join(dir, "in"))
}

func (t *trainer) addInputs(order *executor.Task, rounds *record.Rounds, task *round.Task, dir string) error {
	inputs, err := t.closer().PrepareInputs(rounds, task, dir)
	if inputs.Any {
		order.In = dir
	}
	if states := inputs.InPlace; states != nil {
		// An agent that takes up the task must come to the same name, and another attempt at it must not.
		next := fmt.Sprintf("%d.%x", task.Round, xxh3.HashString(fmt.Sprint(task.Key(), t.ID.Rank, ".", t.currentAttempt().N)))
		order.InPlace = &executor.InPlace{Last: states.Last, Next: next, Kept: states.Kept, Settled: states.Settled}
	}
	return err
}

// maxSelectedText keeps FEDSUB_SELECTED well within what Linux allows for one variable.
const maxSelectedText = 100 << 10

// formatRanges writes ascending numbers as in "0-3,7".
func formatRanges(numbers []int) string {
	var ranges []string
	for first := 0; first < len(numbers); {
		last := first
		for last+1 < len(numbers) && numbers[last+1] == numbers[last]+1 {
			last++
		}
		text := strconv.Itoa(numbers[first])
		if last > first {
			text += "-" + strconv.Itoa(numbers[last])
		}
		ranges = append(ranges, text)
		first = last + 1
	}
	return strings.Join(ranges, ",")
}
