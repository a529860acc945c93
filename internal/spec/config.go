package spec

import "time"

// Config is the user's configuration laid over the site's. Its JSON is stored with a run, for
// agents that cannot read the files, and leaves out what may hold a secret.
type Config struct {
	Storage          string            `json:"storage,omitempty"`
	LockDir          string            `json:"lock_dir,omitempty"`
	HeartbeatTimeout Duration          `json:"heartbeat_timeout"`
	StopGrace        Duration          `json:"stop_grace"` // between a stop's signal and SIGKILL
	Slurm            SlurmConfig       `json:"slurm"`
	Vast             VastConfig        `json:"vast"`
	Ray              RayConfig         `json:"ray,omitzero" format:"2"`
	Hosts            []Host            `json:"hosts,omitempty"`
	SSHOptions       []string          `json:"ssh_options,omitempty"` // extra arguments for every ssh, such as -J or -F
	Binaries         map[string]string `json:"binaries,omitempty"`    // "linux/arm64" -> a fedsub for such machines
	MetricsFile      string            `json:"metrics_file,omitempty"`
	Notify           Notify            `json:"-"`
}

// SlurmConfig limits the load on the scheduler. A limit of zero is no limit.
type SlurmConfig struct {
	PollInterval Duration `json:"poll_interval"`
	MaxJobs      int      `json:"max_jobs"`
	MaxGPUs      int      `json:"max_gpus"`
}

// VastConfig bounds rentals. A daily budget of zero is no limit beyond each run's own.
type VastConfig struct {
	PollInterval Duration `json:"poll_interval"`
	Lease        Duration `json:"lease"`
	DailyBudget  float64  `json:"daily_budget"`
}

// RayConfig says where Ray is. With a run, it is stored only if the run's backend is Ray.
type RayConfig struct {
	Address      string   `json:"address,omitempty"`
	PollInterval Duration `json:"poll_interval"`
}

// Host is one of the user's own machines.
type Host struct {
	Name   string            `json:"name"` // by default the host part of SSH
	SSH    string            `json:"ssh"`
	Slots  int               `json:"slots"`
	Env    map[string]string `json:"env,omitempty"`
	Shared bool              `json:"shared,omitempty"` // it sees the project's files already: nothing is synced
}

// Notify says where notices go.
type Notify struct {
	Command Command
	Webhook string
}

// DefaultConfig is the configuration where there are no files.
func DefaultConfig() Config {
	return Config{
		HeartbeatTimeout: Duration(3 * time.Minute),
		StopGrace:        Duration(10 * time.Second),
		Slurm:            SlurmConfig{PollInterval: Duration(time.Minute), MaxJobs: 100},
		Vast:             VastConfig{PollInterval: Duration(30 * time.Second), Lease: Duration(30 * time.Minute)},
		Ray:              RayConfig{PollInterval: Duration(10 * time.Second)},
	}
}

// Beat is the time between two heartbeats.
func (c Config) Beat() time.Duration { return c.HeartbeatTimeout.D() / 6 }

// Lease is how long a rental may live without a renewal.
func (c Config) Lease() time.Duration { return c.Vast.Lease.D() }

// DailyBudget is the most that all runs may spend in 24 hours. Zero is no limit.
func (c Config) DailyBudget() float64 { return c.Vast.DailyBudget }
