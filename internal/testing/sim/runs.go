package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

const (
	ownHost   = "box"
	firstFile = "/first.safetensors"
)

// run is a submitted run: how its commands behave, and what the checks know of it.
type run struct {
	*store.Run // on the true disk

	// pace is about how long one task takes.
	pace time.Duration
	// failures is how many more times each worker's command fails, and doomed means that some never stop.
	failures map[record.WorkerID]int
	doomed   bool
	// saved is the work in each worker's checkpoint.
	saved map[record.WorkerID]time.Duration
	// keepsStates means that its tasks hand in a state. inPlace has those that a pin keeps on the host, by name.
	keepsStates bool
	inPlace     map[string][]byte
	// strategyFailures is how many more times its strategy's program fails.
	strategyFailures int

	history
}

// length is how long a command takes. Under a leader, the rest of a gang runs until it is stopped.
func (r *run) length(w *world, id record.WorkerID) time.Duration {
	g := r.Spec.Group(id.Group)
	switch {
	case g.Gang != "" && r.Gang(g.Name)[0].Leader && !g.Leader:
		return never / 2
	case g.Checkpoint && g.Gang != "":
		return max(g.Time.D()*3/2-r.saved[record.WorkerID{Group: r.Gang(g.Name)[0].Name}], time.Second)
	case g.Checkpoint:
		return max(g.Time.D()*3/2-r.saved[id], time.Second)
	}
	return w.between(r.pace/2, r.pace)
}

// drawSpec writes a small spec of any kind.
func (w *world) drawSpec(name string) string {
	s := &w.scheduler
	var text strings.Builder
	line := func(odds float64, format string, args ...any) bool {
		if !w.chance(odds) {
			return false
		}
		fmt.Fprintf(&text, format+"\n", args...)
		return true
	}
	kind := pick(s, "batch", "stages", "gang", "fixed", "fixed", "fixed", "pooled", "pooled")
	home, count := pick(s, spec.Slurm, spec.Slurm, spec.Slurm, spec.Slurm, spec.Slurm, spec.Slurm, spec.Local, spec.Vast, spec.SSH), 1+w.rng.IntN(3)
	if kind == "gang" && (home == spec.Vast || home == spec.SSH) {
		home = spec.Slurm
	} else if home == spec.SSH {
		count = 1
	}
	line(1, "name: %s\nbackend: %s\ncommand: work\nresources: {gpus: 1}\nretries: %d", name, home, w.rng.IntN(3))
	if home == spec.Slurm {
		line(0.3, "slurm: {placement: %s}", pick(s, "pack", "spread"))
	}
	pinned := false
	switch kind {
	case "batch":
		if home != spec.SSH && home != spec.Vast && w.chance(0.4) {
			count += 4 // more than the cluster has room for, or takes in one array
		}
		line(1, "count: %d", count)
		line(0.3, "max_parallel: %d", 1+w.rng.IntN(2))
		line(0.3, "on_failure: continue")
		line(0.4, "checkpoint: true\ntime: 2m")
	case "stages":
		line(1, "groups:\n  first: {count: %d}\n  second: {after: [first], count: %d}", count, 1+w.rng.IntN(2))
	case "gang":
		line(0.3, "checkpoint: true\ntime: 2m")
		line(1, "groups:\n  head: {gang: all, leader: %t}\n  rest: {gang: all, count: %d}", w.chance(0.5), min(count, 2))
	default:
		line(1, "count: %d", count)
		line(0.4, "time: %dm", 2+w.rng.IntN(3))
		line(1, "federate:\n  rounds: %d\n  idle_timeout: 4m", 2+w.rng.IntN(4))
		clients := count
		if kind == "pooled" {
			clients = 2 + w.rng.IntN(3)
			line(1, "  clients: %d", clients)
		}
		async := line(0.2, "  async: {buffer: %d, max_staleness: %d}", 1+w.rng.IntN(3), w.rng.IntN(3))
		if !async && !line(0.2, "  fraction: 0.6") && line(0.5, "  quorum: %d", 1+w.rng.IntN(clients)) {
			line(0.6, "  grace: %ds", w.rng.IntN(20))
		}
		if home == spec.Slurm && kind == "fixed" && count > 1 {
			pinned = line(0.1, "  pin: {0: [slurm], 1: [%s]}", ownHost)
		}
		if async || !line(0.2, "  strategy: {command: close}") {
			line(0.5, "  strategy: %s", pick(s, "fedavgm", "{name: fedavgm, clip: 1}"))
		}
		line(0.3, "  timeout: 90s")
		onClients := !async && line(0.15, "  evaluate: {clients: %s, every: %d}", pick(s, "all", "0.6"), 1+w.rng.IntN(2))
		if onClients || line(0.25, "  evaluate: {command: score, every: %d}", 1+w.rng.IntN(2)) {
			line(0.3, "  stop: {metric: score, patience: 1}")
			line(0.5, "  keep: {last: 2, best: 1, metric: score, mode: max}")
		}
	}
	budget := pick(s, 0.15, 0.4, 50)
	if home == spec.Vast {
		line(1, "burst: {budget: %v, boot_timeout: 4m}", budget)
	} else if pinned {
		line(1, "burst: {to: [hosts], boot_timeout: 4m}")
	} else if home == spec.Slurm && kind != "gang" {
		line(0.35, "burst: {to: [%s], after: %ds, budget: %v, min_workers: %d, max_workers: %d, boot_timeout: 4m}",
			pick(s, "vast", "vast", "hosts", "hosts, vast"), pick(s, 0, 30, 120), budget, w.rng.IntN(2), pick(s, 1, count))
	}
	return text.String()
}

func (w *world) drawRun(name string) *run {
	text := w.drawSpec(name)
	specs, err := spec.Parse(name+".yaml", []byte(text), "/", spec.Options{})
	if err != nil {
		panic(fmt.Sprintf("%v\n%s", err, text))
	}
	// Runs that an older build submitted have no slots.
	if w.chance(0.7) || specs[0].Groups[0].MaxParallel > 0 {
		specs[0].ChooseSlots(0)
	}
	r := &run{
		Run:  &store.Run{Home: w.home, Run: record.Run{Spec: specs[0], Config: w.config}},
		pace: pick(&w.scheduler, 2*time.Second, 20*time.Second, time.Minute), failures: map[record.WorkerID]int{}, saved: map[record.WorkerID]time.Duration{},
	}
	if f := r.Spec.Federate; f != nil && w.chance(0.6) {
		f.Init.File = firstFile
	}
	r.keepsStates, r.inPlace, r.strategyFailures = w.chance(0.4), map[string][]byte{}, r.Spec.Groups[0].Retries
	for _, id := range r.Workers() {
		if w.chance(0.15) {
			r.failures[id] = r.Spec.Group(id.Group).Retries
		} else if w.chance(0.02) {
			r.failures[id], r.doomed = 1000, true
		}
	}
	w.logf("the user writes\n%space %s, failures %v", text, r.pace, r.failures)
	return r
}

func (w *world) runOf(r *store.Run) *run {
	return w.runs[slices.IndexFunc(w.runs, func(known *run) bool { return known.ID == r.ID })]
}
