package allocate

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/fedsub/fedsub/multiprog"
	"github.com/fedsub/fedsub/slurm"
)

// Charge says whose limits bind a job. An empty field means the user's default.
type Charge struct{ Account, QOS string }

// Room is how many tasks of a shape the site's limits allow. No limit is math.MaxInt.
type Room struct {
	InOneJob, AtOnce int
	// NeedsSeveral means that a job of one task is too small for the site.
	NeedsSeveral bool
}

// RoomUnderPolicy goes by the strictest of the shape's partitions.
func RoomUnderPolicy(s Snapshot, charge Charge, shape Shape) Room {
	room := Room{InOneJob: math.MaxInt, AtOnce: math.MaxInt}
	for _, partition := range slurm.NamedPartitions(s.Partitions, shape.Partition) {
		each := tresOf(shape, partition, s.Policy)
		for _, limit := range s.Policy.Limits(charge.Account, charge.QOS, partition) {
			switch {
			case limit.Scope == slurm.LeastPerJob:
				room.NeedsSeveral = room.NeedsSeveral || each[limit.Resource] > 0 && each[limit.Resource] < limit.Amount
			case bindsOneJob(limit):
				room.InOneJob = min(room.InOneJob, tasksUnder(limit, each[limit.Resource], s, shape))
			default:
				room.AtOnce = min(room.AtOnce, tasksUnder(limit, each[limit.Resource], s, shape))
			}
		}
	}
	return room
}

// bindsOneJob includes a limit for each node, since Slurm checks that as if the job had one node.
func bindsOneJob(limit slurm.Limit) bool {
	return limit.Scope == slurm.PerJob || limit.Scope == slurm.PerNode
}

// tasksUnder returns how many tasks a limit has room for, if each takes so much of its resource.
func tasksUnder(limit slurm.Limit, each int, s Snapshot, shape Shape) int {
	if limit.Resource == slurm.TRESNodes {
		return limit.Amount * tasksPerNode(s, shape)
	}
	if each == 0 {
		return math.MaxInt
	}
	if limit.Resource != slurm.TRESCPUs {
		return limit.Amount / each
	}
	// Slurm hands out whole cores, and counts all their threads.
	threads := 1
	for i := range s.Nodes {
		threads = max(threads, s.Nodes[i].ThreadsPerCore)
	}
	inWholeCores := (limit.Amount - limit.Amount%threads) / each
	return cmp.Or(inWholeCores, limit.Amount/each)
}

// tasksPerNode returns how many tasks the best node holds when it is idle.
func tasksPerNode(s Snapshot, shape Shape) int {
	s.Claims, s.Requests = nil, []Request{{Parts: []Part{{Shape: shape, Tasks: 1}}}}
	perNode, _ := newCluster(s).capacity(shape)
	return perNode
}

// tresOf returns what one task takes, by the names that limits use.
func tresOf(shape Shape, partition slurm.Partition, policy slurm.Policy) map[string]int {
	defaultMemory := shape.cpus() * cmp.Or(partition.DefaultMemoryPerCPUMiB, policy.DefaultMemoryPerCPUMiB)
	tres := map[string]int{slurm.TRESCPUs: shape.cpus(), slurm.TRESMemory: cmp.Or(shape.MemoryMiB, defaultMemory), slurm.TRESGPUs: shape.GPUs}
	if shape.GPUType != "" {
		tres[slurm.TRESGPUs+":"+shape.GPUType] = shape.GPUs
	}
	return tres
}

// AbovePolicy names a limit that keeps the parts from ever running at once, or returns "". Unless they
// are a gang, each task may have a job of its own.
func AbovePolicy(s Snapshot, charge Charge, parts []Part, isGang bool) (why string) {
	for _, partition := range slurm.NamedPartitions(s.Partitions, parts[0].Shape.Partition) {
		// Slurm holds each part of a gang to the limits of a job, and all of them together to the others.
		inOneJob, atOnce := map[string]int{}, map[string]int{}
		for _, part := range parts {
			tasksInJob := 1
			if isGang {
				tasksInJob = part.Tasks
			}
			for resource, each := range tresOf(part.Shape, partition, s.Policy) {
				inOneJob[resource] = max(inOneJob[resource], tasksInJob*each)
				atOnce[resource] += part.Tasks * each
			}
		}
		why = firstBroken(s.Policy.Limits(charge.Account, charge.QOS, partition), inOneJob, atOnce)
		if why == "" {
			return "" // one partition that takes them is enough
		}
	}
	return why
}

func firstBroken(limits []slurm.Limit, inOneJob, atOnce map[string]int) string {
	for _, limit := range limits {
		needed := atOnce[limit.Resource]
		if bindsOneJob(limit) {
			needed = inOneJob[limit.Resource]
		}
		if limit.Scope != slurm.LeastPerJob && needed > limit.Amount {
			return fmt.Sprintf("it needs %s at once, and %s", limit.Describe(needed), limit)
		}
	}
	return ""
}

// ForeignNodes returns, as a host list, the nodes that are known to have none of the architectures,
// and the architectures that they have.
func ForeignNodes(s Snapshot, architectures []string) (hosts string, others []string) {
	var names []string
	for i := range s.Nodes {
		node := &s.Nodes[i]
		if node.Arch == "" || slices.Contains(architectures, node.Arch) {
			continue
		}
		names = append(names, node.Name)
		if !slices.Contains(others, node.Arch) {
			others = append(others, node.Arch)
		}
	}
	return multiprog.Compress(names), others
}
