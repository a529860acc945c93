package view

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/gpu"
	"github.com/fedsub/fedsub/slurm"
)

// Node is a machine as `nodes --json` prints it. Its field names are a promise. What is not known
// of it is null.
type Node struct {
	Name string `json:"name"`
	// Kind is slurm, ray, local, ssh (listed in the configuration) or joined.
	Kind   string `json:"kind"`
	State  string `json:"state"`
	Reason string `json:"reason,omitempty"`
	// Usable is whether it takes work at all. If not, nothing on it is free.
	Usable        bool `json:"usable"`
	CPUs          *int `json:"cpus"`
	FreeCPUs      *int `json:"free_cpus"`
	MemoryMiB     *int `json:"memory_mib"`
	FreeMemoryMiB *int `json:"free_memory_mib"`
	// GPUs and FreeGPUs count whole ones. GPUTypes has MIG slices too.
	GPUs       int         `json:"gpus"`
	FreeGPUs   int         `json:"free_gpus"`
	GPUTypes   []slurm.GPU `json:"gpu_types,omitempty"`
	Slots      *int        `json:"slots,omitempty"`
	FreeSlots  *int        `json:"free_slots,omitempty"`
	Partitions []string    `json:"partitions,omitempty"`
	Features   []string    `json:"features,omitempty"`
}

// SlurmNode describes a compute node.
func SlurmNode(n slurm.Node) Node {
	node := Node{
		Name: n.Name, Kind: spec.Slurm, State: strings.ToLower(n.State), Usable: n.Usable, GPUTypes: n.GPUs, Partitions: n.Partitions, Features: n.Features,
		CPUs: &n.CPUs, FreeCPUs: &n.FreeCPUs, MemoryMiB: &n.MemoryMiB, FreeMemoryMiB: &n.FreeMemoryMiB,
	}
	node.GPUs, node.FreeGPUs = n.WholeGPUs()
	if !n.Usable { // a reason can outlive its fault
		node.Reason = n.Reason
	}
	return node
}

// Load is what the live jobs take of this machine and of the user's own.
type Load struct {
	cpus  int
	cards []string
	hosts map[string][]*record.Remote
}

// ReadLoad goes through the active runs. With an error, the load lacks those that could not be read.
func ReadLoad(home *store.Home) (Load, error) {
	l := Load{hosts: map[string][]*record.Remote{}}
	active, err := home.Active()
	unread := []error{err}
	for _, id := range slices.Sorted(maps.Keys(active)) {
		r, err := home.Run(id)
		if errors.Is(err, fs.ErrNotExist) {
			continue // it is being submitted or removed
		}
		if err == nil {
			err = l.add(r)
		}
		unread = append(unread, err)
	}
	return l, errors.Join(unread...)
}

func (l *Load) add(r *store.Run) error {
	state, err := r.State().Read()
	if err != nil {
		return err
	}
	startedHere := state.Value.Host == r.Home.Self.Host
	for _, job := range state.Value.Jobs {
		holdsHostSlot := job.Kind().NamedHosts && job.Remote != nil && !job.Remote.Over
		runsHere := job.Kind().BoundToHost && startedHere && !job.Spent
		if holdsHostSlot {
			l.hosts[job.Remote.Host] = append(l.hosts[job.Remote.Host], job.Remote)
		}
		if runsHere {
			for _, part := range job.Parts {
				l.cpus += len(part.Ranks) * r.Spec.Group(part.Group).Resources.CPUs
				l.cards = append(l.cards, part.GPUs...)
			}
		}
	}
	return nil
}

// The states of a machine that is not Slurm's, besides idle.
const (
	syncing      = "syncing"
	running      = "running"
	uploading    = "uploading"
	gpuBusy      = "GPU busy"
	notConnected = "not connected"
	unusable     = "unusable"

	heldByOthers = "someone else's process holds a GPU"
)

// Local describes this machine.
func (l Load) Local(name string, cards []gpu.Card) Node {
	node := Node{Name: name, Kind: spec.Local, State: idle, Usable: true, CPUs: new(runtime.NumCPU()), FreeCPUs: new(max(runtime.NumCPU()-l.cpus, 0))}
	meminfo, _ := os.ReadFile("/proc/meminfo")
	for line := range strings.Lines(string(meminfo)) {
		var kib int
		if _, err := fmt.Sscanf(line, "MemTotal: %d", &kib); err == nil {
			node.MemoryMiB = new(kib >> 10)
		} else if _, err := fmt.Sscanf(line, "MemAvailable: %d", &kib); err == nil {
			node.FreeMemoryMiB = new(kib >> 10)
		}
	}
	for _, card := range cards {
		ours := slices.Contains(l.cards, strconv.Itoa(card.Index)) || slices.Contains(l.cards, card.UUID)
		node.addGPU(card.Name, !card.Busy && !ours)
		if card.Busy {
			node.State, node.Reason = gpuBusy, heldByOthers
		}
	}
	if l.cpus > 0 {
		node.State = running
	}
	return node
}

func (n *Node) addGPU(name string, free bool) {
	at := slices.IndexFunc(n.GPUTypes, func(g slurm.GPU) bool { return g.Type == name })
	if at < 0 {
		at, n.GPUTypes = len(n.GPUTypes), append(n.GPUTypes, slurm.GPU{Type: name})
	}
	n.GPUs++
	n.GPUTypes[at].Total++
	if free {
		n.FreeGPUs++
		n.GPUTypes[at].Free++
	}
}

// Host describes one of the user's own machines. away says why it takes no work, if that is so.
func (l Load) Host(name string, m record.Machine, away string) Node {
	jobs := l.hosts[name]
	node := Node{Name: name, Kind: spec.SSH, State: idle, Usable: away == "", Slots: &m.Slots, FreeSlots: new(0)}
	if m.Joined {
		node.Kind = "joined"
	}
	switch {
	case away == notConnected:
		node.State, node.Reason = notConnected, "run `fedsub join` on it"
	case strings.HasPrefix(away, "it cannot be used"): // a ferry could not reach it, or start the agent
		node.State, node.Reason = notConnected, away
	case away != "":
		node.State, node.Reason = unusable, away
	case len(jobs) > 0:
		node.State, node.Reason = busiest(jobs)
	case len(m.Busy) > 0:
		node.State, node.Reason = gpuBusy, heldByOthers
	case m.Checked.IsZero():
		node.Reason = "it has not been contacted yet"
	}
	node.Usable = node.Usable && node.State != notConnected
	if node.Usable {
		node.FreeSlots = new(max(m.Slots-len(jobs), 0))
	}
	for card, model := range m.GPUs {
		taken := slices.ContainsFunc(jobs, func(job *record.Remote) bool { return slices.Contains(job.Cards, card) })
		node.addGPU(model, node.Usable && !taken && !slices.Contains(m.Busy, card))
	}
	return node
}

// busiest gives one state for all of a machine's ferries, with that ferry's words if they say more.
func busiest(jobs []*record.Remote) (state, detail string) {
	order := []string{"", idle, syncing, running, uploading, notConnected}
	for _, job := range jobs {
		own := syncing // whatever comes before the command
		switch verb, _, _ := strings.Cut(job.Doing, " "); verb {
		case idle, running, uploading:
			own = verb
		case "unreachable":
			own = notConnected
		}
		if slices.Index(order, own) > slices.Index(order, state) {
			state, detail = own, job.Doing
			if detail == state {
				detail = ""
			}
		}
	}
	return state, detail
}

// NodeTable lays out nodes. Figures are what is free of what there is.
func NodeTable(style tty.Style, nodes []Node) []tty.Line {
	share := func(free, total *int, format func(int) string) tty.Line {
		if free == nil || total == nil || *total == 0 {
			return nil
		}
		return tty.Join("/", tty.Plain.Text(format(*free)), tty.Dim.Text(format(*total)))
	}
	gib := func(mib int) string { return humanize.FtoaWithDigits(float64(mib)/1024, 1) + "G" }
	rows := [][]tty.Line{tty.Header("NODE", "KIND", "STATE", "FREE GPUS", "FREE CPUS", "FREE MEMORY", "FREE SLOTS", "PARTITIONS", "NOTE")}
	mixed := slices.ContainsFunc(nodes, func(n Node) bool { return n.Kind != spec.Slurm })
	for _, n := range nodes {
		var kind tty.Line
		if mixed {
			kind = tty.Dim.Text(n.Kind)
		}
		var gpus []tty.Line
		for _, g := range n.GPUTypes {
			gpus = append(gpus, tty.Join(" ", share(&g.Free, &g.Total, strconv.Itoa), tty.Plain.Text(g.Type)))
		}
		colour := tty.Cyan
		if !n.Usable {
			colour = tty.Red
		} else if n.State == idle {
			colour = tty.Green
		}
		rows = append(rows, []tty.Line{
			tty.Bold.Text(n.Name), kind, colour.Text(n.State), tty.Join(", ", gpus...), share(n.FreeCPUs, n.CPUs, strconv.Itoa),
			share(n.FreeMemoryMiB, n.MemoryMiB, gib), share(n.FreeSlots, n.Slots, strconv.Itoa),
			tty.Dim.Text(strings.Join(n.Partitions, ",")), tty.Plain.Text(n.Reason),
		})
	}
	return style.Table(rows)
}
