// Package spec reads what a user asks for. The types here are the resolved form: defaults are
// filled in and paths are absolute. Their JSON is stored with every run and shown by status, so
// a field may be added but never renamed.
package spec

import (
	"encoding/json"
	"time"
)

// Backends, as the spec and the attempt records name them.
const (
	Auto  = "auto"
	Slurm = "slurm"
	Local = "local"
	Vast  = "vast"
	SSH   = "ssh"
	Ray   = "ray"
)

// EvaluateGroup is the group of one worker that federate.evaluate resolves to.
const EvaluateGroup = "evaluate"

// Spec describes one run.
type Spec struct {
	Name         string            `json:"name"`
	Backend      string            `json:"backend"`
	Priority     int               `json:"priority"`
	QueueTimeout Duration          `json:"queue_timeout,omitempty"` // zero: never
	Dir          string            `json:"dir"`                     // the spec file's folder
	Groups       []Group           `json:"groups"`                  // in the file's order
	Sweep        map[string]string `json:"sweep,omitempty"`         // this run's combination, also in every Env
	Federate     *Federate         `json:"federate,omitempty"`
	Burst        *Burst            `json:"burst,omitempty"`
	Snapshot     *CodeSnapshot     `json:"snapshot,omitempty" format:"2"`
	Secrets      []string          `json:"secrets,omitempty" format:"2"` // the names of variables
}

// Group is a number of identical workers.
type Group struct {
	Name       string            `json:"name"`
	Count      int               `json:"count"`
	Command    Command           `json:"command"`
	Setup      string            `json:"setup,omitempty"`
	Workdir    string            `json:"workdir"`
	Env        map[string]string `json:"env,omitempty"`
	Resources  Resources         `json:"resources"`
	Time       Duration          `json:"time,omitempty"` // zero: the partition's default
	Checkpoint bool              `json:"checkpoint"`
	Retries    int               `json:"retries"`
	OnFailure  string            `json:"on_failure"` // "stop" or "continue"
	Container  *Container        `json:"container,omitempty"`
	Slurm      SlurmOptions      `json:"slurm"`
	Sync       []string          `json:"sync,omitempty"`    // relative to Spec.Dir, and inside it
	Outputs    []string          `json:"outputs,omitempty"` // likewise
	Precheck   Command           `json:"precheck,omitzero"`
	Progress   []string          `json:"progress,omitempty"`
	After      []string          `json:"after,omitempty"`
	Gang       string            `json:"gang,omitempty"`
	Leader     bool              `json:"leader,omitempty"`

	// Data is the items of sync that have keys.
	Data []Data `json:"data,omitempty" format:"2"`
	// Script is run in place of Command.
	Script      *Script `json:"script,omitempty" format:"2"`
	MaxParallel int     `json:"max_parallel,omitempty" format:"2"` // zero: all
	// Slots means that each of its jobs takes rank after rank, and that a rank has no record until it starts.
	Slots bool `json:"slots,omitempty" format:"2"`
}

// Unbound reports whether a group's workers see all of the group's GPUs on their node and pick
// theirs by LOCAL_RANK, as torch.distributed and NCCL expect.
func (g *Group) Unbound() bool { return g.Gang != "" && g.Resources.GPUs == 1 }

// Command is either text for a shell or an argument list for none. Its JSON is a string or a list.
type Command struct {
	Shell string
	Argv  []string
}

// IsZero reports that no command was given.
func (c Command) IsZero() bool { return c.Shell == "" && len(c.Argv) == 0 }

// MarshalJSON writes the command as the user did.
func (c Command) MarshalJSON() ([]byte, error) {
	if len(c.Argv) > 0 {
		return json.Marshal(c.Argv)
	}
	return json.Marshal(c.Shell)
}

// UnmarshalJSON reads a string or a list.
func (c *Command) UnmarshalJSON(data []byte) error {
	*c = Command{}
	if len(data) > 0 && data[0] == '[' {
		return json.Unmarshal(data, &c.Argv)
	}
	return json.Unmarshal(data, &c.Shell)
}

// Resources are per worker.
type Resources struct {
	CPUs      int     `json:"cpus"`
	MemoryMiB int     `json:"memory_mib,omitempty"` // zero: the site's default
	GPUs      float64 `json:"gpus"`                 // a whole number, or a fraction below 1
	GPUType   string  `json:"gpu_type,omitempty"`
	// With Nodes a worker has a job to itself, and the figures above are for each of its nodes.
	Nodes        int `json:"nodes,omitempty" format:"2"`
	TasksPerNode int `json:"tasks_per_node,omitempty" format:"2"`
	// MaxMemoryMiB is how far MemoryMiB is doubled after kills for lack of memory. Zero is not at all.
	MaxMemoryMiB int `json:"max_memory_mib,omitempty" format:"2"`
}

// Sharing is the number of workers that share one GPU.
func (r Resources) Sharing() int {
	if r.GPUs <= 0 || r.GPUs >= 1 {
		return 1
	}
	return int(1/r.GPUs + 1e-6)
}

// WholeGPUs is the number of GPUs that a worker sees.
func (r Resources) WholeGPUs() int {
	if r.GPUs > 0 && r.GPUs < 1 {
		return 1
	}
	return int(r.GPUs)
}

// Container wraps a command on the cluster or this machine.
type Container struct {
	Runtime string   `json:"runtime"` // "auto" (apptainer, else singularity), "apptainer", "singularity" or "pyxis"
	Image   string   `json:"image"`
	Mounts  []string `json:"mounts,omitempty"`
	Options []string `json:"options,omitempty"`
}

// SlurmOptions go to sbatch.
type SlurmOptions struct {
	Partition  string   `json:"partition,omitempty"`
	Account    string   `json:"account,omitempty"`
	QOS        string   `json:"qos,omitempty"`
	Constraint string   `json:"constraint,omitempty"`
	Nodelist   string   `json:"nodelist,omitempty"`
	Exclude    string   `json:"exclude,omitempty"`
	Begin      string   `json:"begin,omitempty"`
	Deadline   string   `json:"deadline,omitempty"`
	Placement  string   `json:"placement"` // "auto", "pack" or "spread"
	MemPerCPU  bool     `json:"mem_per_cpu,omitempty"`
	Options    []string `json:"options,omitempty"`
}

// Federate makes one group train in rounds.
type Federate struct {
	Group       string           `json:"group"`
	Rounds      int              `json:"rounds"`
	Init        Init             `json:"init"`
	Strategy    Strategy         `json:"strategy"`
	Quorum      int              `json:"quorum,omitempty"`  // zero: all selected
	Grace       *Duration        `json:"grace,omitempty"`   // nil: until live workers report
	Timeout     Duration         `json:"timeout,omitempty"` // zero: none
	IdleTimeout Duration         `json:"idle_timeout"`
	Clients     int              `json:"clients,omitempty"` // zero: client = rank
	Fraction    float64          `json:"fraction"`
	Seed        int64            `json:"seed"`
	Pin         map[int][]string `json:"pin,omitempty"` // client -> backends or host names
	Evaluate    *Evaluate        `json:"evaluate,omitempty"`
	Keep        Keep             `json:"keep"`
	// Compress is one of the Compress constants. Runs that were stored without it move plain files.
	Compress string   `json:"compress,omitempty" format:"2"`
	Privacy  *Privacy `json:"privacy,omitempty" format:"2"`
	// Output is where the last model is written.
	Output string `json:"output,omitempty" format:"2"`
	// MasterWeights is as for aggregate.Request. Runs of format 1 go on without.
	MasterWeights bool  `json:"master_weights,omitempty" format:"2"`
	Stop          *Stop `json:"stop,omitempty" format:"2"`
	// Pace is how long a round should take. Zero leaves that to the command.
	Pace  Duration `json:"pace,omitempty" format:"2"`
	Async *Async   `json:"async,omitempty" format:"2"`
	// StrategyCommand, if set, closes the rounds in place of Strategy.
	StrategyCommand Command `json:"strategy_command,omitzero" format:"2"`
}

// Init says where the first model comes from. With neither file nor command, the group's own
// command makes it in round 0.
type Init struct {
	File    string  `json:"file,omitempty"`
	Command Command `json:"command,omitzero"`
	Format  string  `json:"format,omitempty"` // "safetensors", "pt" or "npz"
	// SizeMiB is the user's guess at the size of a model that does not exist yet.
	SizeMiB int `json:"size_mib,omitempty" format:"2"`
}

// Strategy has the fields of aggregate.Strategy, in its order, with the stored names.
type Strategy struct {
	Name     string   `json:"name"`
	LR       float64  `json:"lr,omitempty"`
	Momentum float64  `json:"momentum,omitempty"`
	Beta1    float64  `json:"beta1,omitempty"`
	Beta2    float64  `json:"beta2,omitempty"`
	Tau      float64  `json:"tau,omitempty"`
	Trim     float64  `json:"trim,omitempty"`
	Faulty   int      `json:"faulty,omitempty" format:"2"`
	Select   int      `json:"select,omitempty" format:"2"`
	Clip     float64  `json:"clip,omitempty"`
	Buffers  []string `json:"buffers,omitempty"`
}

// Evaluate says which models are scored, and by whom. The last one always is.
type Evaluate struct {
	Every int `json:"every"`
	// Clients is the share of the clients that score each model. With none, the group EvaluateGroup does.
	Clients float64 `json:"clients,omitempty" format:"2"`
	// Command is what those clients run, if that is not the training group's own command.
	Command Command `json:"command,omitzero" format:"2"`
}

// HasEvaluator reports that the group EvaluateGroup scores the models.
func (f *Federate) HasEvaluator() bool { return f.Evaluate != nil && f.Evaluate.Clients == 0 }

// ClientsEvaluate reports that the trainers score the models, client by client.
func (f *Federate) ClientsEvaluate() bool { return f.Evaluate != nil && f.Evaluate.Clients > 0 }

// HasOwnStrategy reports that a program of the user's closes the rounds.
func (f *Federate) HasOwnStrategy() bool { return !f.StrategyCommand.IsZero() }

// Keep says which models stay on disk.
type Keep struct {
	Last   int    `json:"last"`
	Best   int    `json:"best,omitempty"`
	Metric string `json:"metric,omitempty"`
	Mode   string `json:"mode,omitempty"` // "max" or "min"
	Every  int    `json:"every,omitempty" format:"2"`
	// State means that these models keep all that has committed with them.
	State bool `json:"state,omitempty" format:"2"`
}

// Burst says when and where workers go beyond the run's own backend.
type Burst struct {
	To             []string `json:"to"` // "hosts" and "vast"
	After          Duration `json:"after"`
	Budget         float64  `json:"budget,omitempty"`
	MaxPrice       float64  `json:"max_price,omitempty"` // zero: any
	MinWorkers     int      `json:"min_workers"`
	MaxWorkers     int      `json:"max_workers"`
	Image          string   `json:"image,omitempty"`
	Setup          string   `json:"setup,omitempty"`
	GPU            BurstGPU `json:"gpu"`
	DiskGB         float64  `json:"disk_gb"`
	BootTimeout    Duration `json:"boot_timeout"`
	MinReliability float64  `json:"min_reliability"`
	Interruptible  bool     `json:"interruptible,omitempty"`
	MaxOutputMiB   int      `json:"max_output_mib"` // the most that one remote worker's outputs may hold

	// RescueTime is how long a rental is kept for outputs that could not be fetched.
	RescueTime Duration `json:"rescue_time,omitempty" format:"2"`
	// Install is shell lines that each rental runs once.
	Install    string   `json:"install,omitempty" format:"2"`
	Login      Login    `json:"login,omitzero" format:"2"`
	Countries  []string `json:"countries,omitempty" format:"2"` // two-letter codes
	Datacenter bool     `json:"datacenter,omitempty" format:"2"`
}

// BurstGPU filters offers.
type BurstGPU struct {
	Names     []string `json:"names,omitempty"`
	MinVRAMGB float64  `json:"min_vram_gb,omitempty"` // as sold
	MinCUDA   float64  `json:"min_cuda,omitempty"`
}

// Group returns the group of that name, or nil.
func (s *Spec) Group(name string) *Group {
	for i := range s.Groups {
		if s.Groups[i].Name == name {
			return &s.Groups[i]
		}
	}
	return nil
}

// remote reports a run whose own backend cannot see the shared filesystem.
func (s *Spec) remote() bool { return s.Backend == Vast || s.Backend == SSH }

// Duration is a time.Duration whose JSON is text such as "1h30m0s".
type Duration time.Duration

// D returns the plain duration.
func (d Duration) D() time.Duration { return time.Duration(d) }

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.D().String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}
