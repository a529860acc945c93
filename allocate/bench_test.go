package allocate

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fedsub/fedsub/slurm"
)

// workload is n partly used nodes of four kinds, and n requests of one to four tasks with random
// needs. Not all of them fit.
func workload(n int) Snapshot {
	random := rand.New(rand.NewPCG(1, 2))
	types := []string{"a100", "h100", "v100", ""}
	s := Snapshot{Partitions: []slurm.Partition{{Name: "main", State: "UP", Default: true}}}
	for i := range n {
		node := slurm.Node{
			Name: fmt.Sprint("n", i), Usable: random.IntN(50) > 0, Partitions: []string{"main"}, Features: []string{fmt.Sprint("rack", i/40)},
			CPUs: 64, FreeCPUs: random.IntN(65), MemoryMiB: 512000, FreeMemoryMiB: random.IntN(512000),
		}
		if kind := types[random.IntN(4)]; kind != "" {
			node.GPUs = []slurm.GPU{{Type: kind, Total: 8, Free: random.IntN(9)}}
		}
		s.Nodes = append(s.Nodes, node)

		shape := Shape{CPUs: 1 + random.IntN(16), MemoryMiB: 1000 + random.IntN(64000), GPUType: types[random.IntN(4)]}
		if shape.GPUType != "" {
			shape.GPUs = 1 << random.IntN(3)
		}
		tasks := 1 + random.IntN(4)
		s.Requests = append(s.Requests, Request{
			ID: fmt.Sprint("r", i), Priority: random.IntN(3), Since: now.Add(time.Duration(i) * time.Second),
			Parts: []Part{{shape, tasks}}, Min: []int{1, tasks}[random.IntN(2)],
		})
	}
	return s
}

// firstFit is the yardstick: for each request, one pass over the nodes that stops once all its
// tasks are placed. It does less than Decide: no order, no Min, no reasons, no plan.
func firstFit(s Snapshot) (placed int) {
	nodes := slices.Clone(s.Nodes)
	for i := range nodes {
		nodes[i].GPUs = slices.Clone(nodes[i].GPUs)
	}
	for _, r := range s.Requests {
		shape, left := r.Parts[0].Shape, r.Parts[0].Tasks
		for i := 0; i < len(nodes) && left > 0; i++ {
			n := &nodes[i]
			for left > 0 && n.Usable && n.FreeCPUs >= shape.CPUs && n.FreeMemoryMiB >= shape.MemoryMiB &&
				(shape.GPUs == 0 || len(n.GPUs) > 0 && n.GPUs[0].Free >= shape.GPUs && n.GPUs[0].Type == shape.GPUType) &&
				slices.Contains(n.Partitions, "main") {
				n.FreeCPUs, n.FreeMemoryMiB = n.FreeCPUs-shape.CPUs, n.FreeMemoryMiB-shape.MemoryMiB
				if shape.GPUs > 0 {
					n.GPUs[0].Free -= shape.GPUs
				}
				left, placed = left-1, placed+1
			}
		}
	}
	return placed
}

// cpuSeconds is the time that this process has run, garbage collection included. Unlike the clock
// on the wall, it does not count other programs' turns.
func cpuSeconds(b *testing.B) float64 {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t); err != nil {
		b.Fatal(err)
	}
	return float64(t.Nano()) / 1e9
}

// BenchmarkDecide plans 10,000 requests on 10,000 nodes, and reports the medians of interleaved runs
// in CPU time. The aims are x-faster-than-first-fit of at least 10, and x-a-tenth of at most 15.
func BenchmarkDecide(b *testing.B) {
	full, tenth := workload(10000), workload(1000)
	var plan Plan
	var scanned int
	runs := []func(){
		func() { plan = Decide(full, now) },
		func() { scanned = firstFit(full) },
		func() { Decide(tenth, now) },
	}
	times := make([][]float64, len(runs))
	for b.Loop() {
		for i, run := range runs {
			runtime.GC()
			start := cpuSeconds(b)
			run()
			times[i] = append(times[i], cpuSeconds(b)-start)
		}
	}
	median := func(i int) float64 { return slices.Sorted(slices.Values(times[i]))[len(times[i])/2] }
	placed := 0
	for _, job := range plan.Jobs {
		if job.Fits {
			placed += job.Tasks[0]
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(1000*median(0), "ms/plan")
	b.ReportMetric(median(1)/median(0), "x-faster-than-first-fit")
	b.ReportMetric(median(0)/median(2), "x-a-tenth")
	b.ReportMetric(float64(placed)/float64(scanned), "x-tasks-of-first-fit")
}
