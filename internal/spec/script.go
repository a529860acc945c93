package spec

import (
	"cmp"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/backend/array"
	"github.com/fedsub/fedsub/internal/spec/batchscript"
)

// Script is a batch script that a group runs unchanged, under its own directives.
type Script struct {
	Path string   `json:"path"`
	Args []string `json:"args,omitempty"`
	// Text is the script as it was at submit.
	Text []byte `json:"text"`
	// Array is the script's own --array, if it has one. Rank n is its nth index.
	Array string `json:"array,omitempty"`
	// Variables are the entries of submit's environment that Slurm's commands take for options.
	Variables []string `json:"variables,omitempty"`
}

// Indexes lists the array index of each rank, or nothing if the script is no array.
func (s *Script) Indexes() []int {
	indexes, _ := array.Parse(s.Array) // it was checked at submit
	list, _ := indexes.List(maxWorkers)
	return list
}

// scriptAlternatives are the keys that a script has its own way to say.
var scriptAlternatives = []struct{ key, advice string }{
	{"command", "a group runs a script or a command; keep one"},
	{"count", "a script has one worker for each index of its array; write #SBATCH --array in it"},
	{"setup", "put these lines in the script"},
	{"container", "start the container in the script"},
	{"precheck", "put the check in the script"},
	{"gang", "a script owns its job; make it a heterogeneous one with #SBATCH hetjob"},
}

// addScript makes g the group that runs the script under c. The site's defaults are passed over, as
// under sbatch. What the spec itself says is passed to sbatch, and beats the script's directives.
func (r *resolver) addScript(g *Group, c cursor) {
	for _, other := range scriptAlternatives {
		if typed := c.at(other.key); typed.own() {
			typed.fail("%s", other.advice)
		}
	}
	if backend := r.top.at("backend"); backend.own() && r.Backend != Auto && r.Backend != Slurm {
		c.at("script").fail("a batch script needs the backend slurm; elsewhere, write command: bash FILE")
	}
	r.Backend = Slurm
	own := c.withoutDefaults()
	*g = Group{
		Name: g.Name, Count: 1, Workdir: g.Workdir, Env: g.Env, Checkpoint: g.Checkpoint, MaxParallel: g.MaxParallel,
		Outputs: g.Outputs, Progress: g.Progress, After: g.After,
		Time: own.at("time").duration(), Slurm: r.slurmOptions(own.at("slurm")), Resources: resources(own.at("resources")),
		// Under sbatch a script runs once, and one element's failure does not end the others.
		OnFailure: "continue",
		Script:    r.readScript(c.at("script")),
	}
	if own.at("retries").given() {
		g.Retries = own.at("retries").int()
	}
	if own.at("on_failure").given() {
		g.OnFailure = own.at("on_failure").text()
	}
	if !own.at("resources").at("cpus").given() {
		g.Resources.CPUs = 0
	}
	if g.Resources.Sharing() > 1 || g.Resources.GPUs != float64(g.Resources.WholeGPUs()) {
		own.at("resources").at("gpus").fail("a script cannot share a GPU; ask for whole ones")
	}
	if g.Slurm.Placement != Auto {
		own.at("slurm").at("placement").fail("Slurm places a script's job; leave the key out")
	}
	countElements(g, c.at("script"))
}

func (r *resolver) readScript(c cursor) *Script {
	words := r.command(c).Argv
	if len(words) == 0 {
		words = []string{c.text()}
	}
	script := &Script{Path: r.absolute(c, words[0]), Args: words[1:]}
	if c.bad() || !r.mustExist(c, script.Path) {
		return script
	}
	text, err := readFile(script.Path)
	if err != nil {
		c.fail("cannot read %s: %v", script.Path, cause(err))
		return script
	}
	if len(text) > maxFileBytes {
		c.fail("%s is larger than the limit of %d MiB; keep data in files of their own", script.Path, maxFileBytes>>20)
		return script
	}
	if err := batchscript.Check(text); err != nil {
		c.fail("%s: %v", script.Path, err)
		return script
	}
	script.Text, script.Variables = text, optionVariables(os.Environ())
	refuseDirectives(script, c)
	return script
}

var (
	optionVariable = regexp.MustCompile(`^(SBATCH|SRUN|SLURM|SALLOC|SQUEUE|SINFO|SACCT|SCANCEL|SCONTROL)_`)
	// These say how to reach the cluster, or would keep fedsub from learning the job's id.
	notForScripts = regexp.MustCompile(`^(SLURM_(CONF|CONF_SERVER|JWT)|SBATCH_WAIT)=`)
	pbsArray      = regexp.MustCompile(`^#PBS\s+-[tJ]`)
)

// optionVariables leaves out the SLURM_ variables of an enclosing job, which would spoil the new one.
func optionVariables(env []string) []string {
	inJob := slices.ContainsFunc(env, func(entry string) bool { return strings.HasPrefix(entry, "SLURM_JOB_ID=") })
	return slices.DeleteFunc(env, func(entry string) bool {
		leaked := inJob && strings.HasPrefix(entry, "SLURM_")
		return !optionVariable.MatchString(entry) || notForScripts.MatchString(entry) || leaked
	})
}

func refuseDirectives(script *Script, c cursor) {
	directives := batchscript.Read(script.Text)
	for _, refused := range []struct {
		option batchscript.Option
		advice string
	}{
		{batchscript.Wait, "use fedsub submit --wait"},
		{batchscript.TestOnly, "use fedsub submit --dry-run"},
		{batchscript.Wrap, "put the command in the script"},
	} {
		if _, found := directives.Find(refused.option); found {
			c.fail("%s has #SBATCH --%s; remove it, and %s", script.Path, refused.option.Long, refused.advice)
		}
	}
	if slices.ContainsFunc(batchscript.Header(script.Text), pbsArray.MatchString) {
		c.fail("%s is an array by a #PBS line; write that line as #SBATCH --array", script.Path)
	}
}

// countElements gives a script's group a worker for each index of its array.
func countElements(g *Group, c cursor) {
	written, _ := batchscript.Read(g.Script.Text).Find(batchscript.Array)
	g.Script.Array = cmp.Or(os.Getenv("SBATCH_ARRAY_INX"), written)
	if g.Script.Array == "" {
		return
	}
	indexes, err := array.Parse(g.Script.Array)
	if err != nil {
		c.fail("%s: --array: %v", g.Script.Path, err)
		return
	}
	list, fits := indexes.List(maxWorkers)
	if !fits {
		c.fail("%s: its array has more elements than the limit of %d", g.Script.Path, maxWorkers)
		return
	}
	g.Count = len(list)
	g.MaxParallel = cmp.Or(g.MaxParallel, indexes.Throttle)
}
