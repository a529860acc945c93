package slurm

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"
)

// Node is a compute node. What is free is a hint: a coming reservation does not show.
type Node struct {
	Name string `json:"name"`
	// State is a base and flags, such as "MIXED+DRAIN".
	State string `json:"state"`
	// Reason is the administrator's note, which can outlive the fault.
	Reason string `json:"reason,omitempty"`
	// Arch is what `uname -m` says there, or "" for a node that has not been up yet.
	Arch string `json:"arch,omitempty"`
	// Usable is whether the node takes new jobs. If not, nothing on it is free.
	Usable bool `json:"usable"`
	// CPUs and MemoryMiB leave out what is set aside for the system. MemoryMiB is 0 where the
	// site never configured it.
	CPUs           int      `json:"cpus"`
	FreeCPUs       int      `json:"free_cpus"`
	MemoryMiB      int      `json:"memory_mib"`
	FreeMemoryMiB  int      `json:"free_memory_mib"`
	ThreadsPerCore int      `json:"threads_per_core"`
	GPUs           []GPU    `json:"gpus,omitempty"`
	Features       []string `json:"features,omitempty"`
	Partitions     []string `json:"partitions,omitempty"`
}

// WholeGPUs counts the node's GPUs of all types, without MIG slices.
func (n Node) WholeGPUs() (total, free int) {
	for _, gpu := range n.GPUs {
		if !gpu.Slice {
			total, free = total+gpu.Total, free+gpu.Free
		}
	}
	return total, free
}

// Nodes lists the local cluster's nodes. The list is empty where the site hides them.
func (c Client) Nodes(ctx context.Context) ([]Node, error) {
	out, err := c.show(ctx, "node")
	if err != nil {
		return nil, err
	}
	return parseNodes(out), nil
}

func parseNodes(out string) []Node {
	var nodes []Node
	for _, r := range parseRecords(out, "NodeName") {
		n := Node{
			Name:           r["NodeName"],
			State:          r["State"],
			Reason:         r["Reason"],
			Arch:           r["Arch"],
			Usable:         usable(r["State"]),
			CPUs:           number(cmp.Or(r["CPUEfctv"], r["CPUTot"])),
			ThreadsPerCore: max(1, number(r["ThreadsPerCore"])),
			GPUs:           parseGPUs(r["Gres"], cmp.Or(r["GresUsed"], gresOfTRES(r["AllocTRES"]))),
			Features:       splitList(r["AvailableFeatures"]),
			Partitions:     splitList(r["Partitions"]),
		}
		if memory := number(r["RealMemory"]); memory > 1 { // 1 is Slurm's default
			n.MemoryMiB = max(0, memory-number(r["MemSpecLimit"]))
		}
		if n.Usable {
			n.FreeCPUs = max(0, n.CPUs-number(r["CPUAlloc"]))
			n.FreeMemoryMiB = max(0, n.MemoryMiB-number(r["AllocMem"])) // FreeMem is only the kernel's figure
		} else {
			for i := range n.GPUs {
				n.GPUs[i].Free = 0
			}
		}
		nodes = append(nodes, n)
	}
	return nodes
}

// States are allowed by name, because each release adds new ways for a node to be out of service.
// A node that is powered down starts on demand.
var (
	usableBases = []string{"IDLE", "MIXED", "MIX", "ALLOCATED", "ALLOC", "COMPLETING"}
	usableFlags = []string{"CLOUD", "POWER", "POWERED_DOWN", "POWERING_UP", "COMPLETING", "PLANNED",
		"DYNAMIC", "DYNAMIC_NORM", "DYNAMIC_FUTURE"}
)

func usable(state string) bool {
	for i, word := range strings.Split(strings.ToUpper(state), "+") {
		word = strings.TrimRight(word, "~#-") // short for POWERED_DOWN, POWERING_UP and PLANNED
		if i == 0 && !slices.Contains(usableBases, word) || i > 0 && !slices.Contains(usableFlags, word) {
			return false
		}
	}
	return true
}

var hidden = regexp.MustCompile(`(?i)access/permission denied|no (nodes|partitions) in the system`)

// show runs "scontrol show". GresUsed is among the details.
func (c Client) show(ctx context.Context, what string) (string, error) {
	out, err := c.run(ctx, "scontrol", "--all", "--oneliner", "--details", "show", what)
	if said(err, hidden) {
		return "", nil
	}
	return out, err
}

var (
	freeText  = regexp.MustCompile(`\s(Reason|Comment|Extra)=`)
	reasonEnd = regexp.MustCompile(`\s*\[[^\s\[\]]*@[^\[\]]*\]|\s(Comment|Extra)=|\n`)
)

// parseRecords reads scontrol's KEY=VALUE records, on one line each or several. Each begins a line
// with the key first. Of the values that can hold spaces, only Reason is kept whole.
func parseRecords(out, first string) []map[string]string {
	var records []map[string]string
	for _, text := range strings.Split("\n"+out, "\n"+first+"=")[1:] {
		record := map[string]string{}
		if at := freeText.FindStringIndex(text); at != nil { // what follows may look like keys
			if _, reason, ok := strings.Cut(text[at[0]:], "Reason="); ok {
				record["Reason"] = present(reasonEnd.Split(reason, 2)[0])
			}
			text = text[:at[0]]
		}
		for field := range strings.FieldsSeq(first + "=" + text) {
			if key, value, ok := strings.Cut(field, "="); ok && record[key] == "" {
				record[key] = present(value)
			}
		}
		records = append(records, record)
	}
	return records
}

// splitList splits at the commas that are outside parentheses.
func splitList(list string) []string {
	depth := 0
	var items []string
	start := 0
	for i, r := range list + "," {
		switch {
		case r == '(':
			depth++
		case r == ')':
			depth--
		case r == ',' && depth <= 0:
			if i > start {
				items = append(items, list[start:i])
			}
			start = i + 1
		}
	}
	return items
}
