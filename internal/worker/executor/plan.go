package executor

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/shell"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/command"
	"github.com/fedsub/fedsub/internal/worker/usage"
)

// Plan is all that stays the same through an attempt.
type Plan struct {
	command.Setup
	Init     spec.Command `json:"init,omitzero"`
	Precheck spec.Command `json:"precheck,omitzero"`
	// Score is what scores a model on a client, if the worker's own command does not.
	Score spec.Command `json:"score,omitzero"`
	// Scratch is the attempt's own folder.
	Scratch string `json:"scratch,omitempty"`
	// Install is shell lines that a rental runs once.
	Install string `json:"install,omitempty"`
	// Cards is how many GPUs the worker must have. If Unchecked, a machine without the vendor's
	// tools passes, since its backend has vouched for its GPUs.
	Cards     int  `json:"cards,omitempty"`
	Unchecked bool `json:"unchecked,omitempty"`
	// Kernel adds to that check one real computation, where torch is installed.
	Kernel bool `json:"kernel,omitempty"`
	// Unstartable, if set, says why every task must fail without running.
	Unstartable string `json:"unstartable,omitempty"`
	// States holds the FEDSUB_STATE folders, and Outputs are the absolute paths of the spec's outputs.
	States  string   `json:"states"`
	Outputs []string `json:"outputs,omitempty"`
	// Shells is where `fedsub shell` finds the attempt. A remote machine chooses its own.
	Shells shell.Address `json:"-"`
	// UsageFile gets the figures of what the command uses, and Asked goes with them. A remote machine
	// chooses its own file, and its ferry adds Asked.
	UsageFile string      `json:"-"`
	Asked     usage.Asked `json:"-"`
}

// NewPlan describes an attempt, apart from what depends on the machine: paths, and the environment
// under the worker's own variables.
func NewPlan(r *store.Run, id record.WorkerID, a *record.Attempt, config spec.Config) Plan {
	g := r.Spec.Group(id.Group)
	plan := Plan{
		Precheck:  g.Precheck,
		Shells:    shell.AddressOf(r, id, a),
		UsageFile: usage.File(r.Log(id, a.N)),
		Asked:     AskedBy(g, a),
		Cards:     g.Resources.WholeGPUs(),
		Setup: command.Setup{
			Command:   g.Command,
			Setup:     g.Setup,
			Container: g.Container,
			GPUs:      g.Resources.GPUs > 0,
			Forward:   slices.Sorted(maps.Keys(g.Env)),
			Grace:     config.StopGrace.D(),
			Rounds:    !r.Batch(id.Group),
		},
	}
	if r.Trains(id.Group) {
		plan.Init = r.Spec.Federate.Init.Command
		if r.Spec.Federate.ClientsEvaluate() {
			plan.Score = r.Spec.Federate.Evaluate.Command
		}
	}
	for _, name := range plan.Forward {
		plan.Env = append(plan.Env, name+"="+g.Env[name])
	}
	plan.Env = append(plan.Env, "FEDSUB_RUN="+r.ID, "FEDSUB_GROUP="+id.Group, fmt.Sprint("FEDSUB_RANK=", id.Rank),
		fmt.Sprint("FEDSUB_WORLD_SIZE=", g.Count), fmt.Sprint("FEDSUB_ATTEMPT=", a.N), "FEDSUB_BACKEND="+a.Backend)
	for _, data := range g.Data {
		if data.Variable != "" {
			plan.Env, plan.Forward = append(plan.Env, data.Variable+"="+data.From), append(plan.Forward, data.Variable)
		}
	}
	plan.addSecrets(r, a)
	return plan
}

// AskedBy returns what an attempt of a group has asked for.
func AskedBy(g *spec.Group, a *record.Attempt) usage.Asked {
	return usage.Asked{
		CPUsAsked: max(g.Resources.CPUs, 1), MemoryAskedMiB: cmp.Or(a.MemoryMiB, g.Resources.MemoryMiB), GPUsAsked: g.Resources.GPUs,
	}
}

// Settle puts a plan on a machine: base is its environment, python the folder with fedsub.py, and
// scratch the attempt's own.
func (p *Plan) Settle(base []string, python, scratch string) {
	p.Env, p.Scratch = slices.Concat(base, p.Env), scratch
	path := python
	if old := Getenv(p.Env, "PYTHONPATH"); old != "" {
		path = old + ":" + python
	}
	p.Env = append(p.Env, "PYTHONPATH="+path, "PWD="+p.Workdir, Announce(scratch))
	p.Forward = append(p.Forward, "PYTHONPATH")
}

const announceVariable = "FEDSUB_ANNOUNCE"

// Announce is the FEDSUB_ANNOUNCE entry of the attempt with that scratch folder, and of no other.
func Announce(scratch string) string {
	return announceVariable + "=" + filepath.Join(scratch, "announce")
}

// Getenv returns the last value of a variable in env.
func Getenv(env []string, name string) string {
	for _, entry := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}
