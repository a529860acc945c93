package templates_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/fedsub/fedsub/allocate"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/slurm"
	"github.com/fedsub/fedsub/templates"
)

// Whatever the allocator says will fit on the idle lab, Slurm must start, with all tasks at once.
func TestSbatchRunsWhatWasPlannedOnRealSlurm(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, quickBackfill)
	client := slurm.Client{Env: append(os.Environ(), l.Env()...)}
	nodes, err := client.Nodes(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	partitions, err := client.Partitions(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for ran := 0; ran < 15; {
		request := allocate.Request{Placement: []allocate.Placement{allocate.Auto, allocate.Pack, allocate.Spread}[random.IntN(3)]}
		for range 1 + random.IntN(3) {
			request.Parts = append(request.Parts, allocate.Part{Tasks: 1 + random.IntN(5), Shape: allocate.Shape{
				CPUs: 1 + random.IntN(3), MemoryMiB: 1500 * random.IntN(4), GPUs: random.IntN(3),
				GPUType: []string{"", "a100"}[random.IntN(2)], Nodelist: []string{"", "", "a1,c1"}[random.IntN(3)],
			}})
		}
		plan := allocate.Decide(allocate.Snapshot{Nodes: nodes, Partitions: partitions, Requests: []allocate.Request{request}}, time.Time{})
		if len(plan.Jobs) == 0 || !plan.Jobs[0].Fits {
			continue
		}
		planned := plan.Jobs[0]
		var parts []templates.Part
		for i, part := range request.Parts {
			s := part.Shape
			parts = append(parts, templates.Part{
				Tasks: planned.Tasks[i], CPUs: s.CPUs, MemoryMiB: s.MemoryMiB, GPUs: s.GPUs, GPUType: s.GPUType, Exclude: planned.Exclude[i],
			})
			if planned.Pinned {
				parts[i].Nodes = planned.Nodes[i]
			}
		}
		t.Run(fmt.Sprint(ran), func(t *testing.T) {
			j := newLabJob(t, l, "job", barrier(parts), parts...)
			j.submit(t)
			defer l.Run(t, "scancel", string(j.id))
			j.check(t, 0)
		})
		ran++
	}
}
