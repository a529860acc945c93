package usage

import (
	"os"
	"slices"
	"syscall"
	"time"
)

const canSample = true

// tree samples all the processes of a command.
type tree struct {
	mark string
	// stepTasks holds the CPU time last seen under each task of the command's steps. Slurm waits for
	// those, so their last moments are never learnt.
	stepTasks map[processID]time.Duration
}

func newTree(mark string) *tree { return &tree{mark: mark, stepTasks: map[processID]time.Duration{}} }

// sample returns the CPU time of the roots and their descendants, and the new peak of memory, in bytes.
func (t *tree) sample(roots []int, peak int64) (time.Duration, int64) {
	childrenOf := childLister()
	family := descend(roots, childrenOf)
	cpu := cpuOf(family)
	if slices.ContainsFunc(family, func(p process) bool { return p.name == "srun" }) {
		for _, task := range tasksMarked(t.mark) {
			under := descend([]int{task.pid}, childrenOf)
			t.stepTasks[task] = max(t.stepTasks[task], cpuOf(under))
			family = append(family, under...)
		}
	}
	return cpu, raisePeak(peak, family)
}

func (t *tree) stepsCPU() (sum time.Duration) {
	for _, cpu := range t.stepTasks {
		sum += cpu
	}
	return sum
}

// descend reads each parent before its children. A child that is waited for meanwhile is then not counted twice.
func descend(roots []int, childrenOf func(pid int) []int) (family []process) {
	queue, seen := slices.Clone(roots), map[int]bool{}
	for i := 0; i < len(queue); i++ {
		p, alive := readProcess(queue[i])
		if alive && !seen[p.pid] {
			seen[p.pid] = true
			family = append(family, p)
			queue = append(queue, childrenOf(p.pid)...)
		}
	}
	return family
}

func cpuOf(family []process) (sum time.Duration) {
	for _, p := range family {
		sum += p.cpu
	}
	return sum
}

// raisePeak counts a page that several processes share once, as the workers of a data loader share
// most of theirs. That is slow to find out, so it is done only if it could make a new peak.
func raisePeak(peak int64, family []process) int64 {
	var resident int64
	for _, p := range family {
		resident += p.residentBytes
		// The kernel keeps each process's own peak, which also covers the time between two samples.
		if own, known := readKilobytes(p.pid, "status", "VmHWM:"); known {
			peak = max(peak, own)
		}
	}
	if resident <= peak {
		return peak
	}
	var shares int64
	for _, p := range family {
		share, known := readKilobytes(p.pid, "smaps_rollup", "Pss:")
		if !known {
			now, _ := readProcess(p.pid) // It has ended, or the kernel is older than 4.14.
			share = now.residentBytes
		}
		shares += share
	}
	return max(peak, shares)
}

// tasksMarked lists the tasks of Slurm's steps on this node that have an entry in their environment.
func tasksMarked(mark string) (tasks []processID) {
	all := allProcesses()
	for _, p := range all {
		if all[p.parent].name == "slurmstepd" && hasEntry(p.pid, mark) {
			tasks = append(tasks, p.processID)
		}
	}
	return tasks
}

// peakOfEnded returns the peak of the largest process that a command was or waited for, or zero if that is unknown.
func peakOfEnded(state *os.ProcessState) int64 {
	peak := state.SysUsage().(*syscall.Rusage).Maxrss
	// A child starts out with its parent's peak, so a figure up to that says nothing about the command.
	var own syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &own) != nil || peak <= own.Maxrss {
		return 0
	}
	return int64(peak) << 10 //nolint:unconvert // It has 32 bits on some machines.
}
