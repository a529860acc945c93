package app

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/slurm"
)

// raiseCPUsForMemory gives packed workers the CPUs that the site's MaxMemPerCPU demands for their memory.
// sbatch would add them too, but neither the plan nor the job's step would know, and a node could get more
// workers than it has memory for.
func (a *App) raiseCPUsForMemory(ctx context.Context, runs []*store.Run) {
	if a.Policy == nil || runs[0].Kind().Placement != kind.OnNodes {
		return
	}
	readPartitions := sync.OnceValues(func() ([]slurm.Partition, error) { return a.Slurm.Partitions(ctx) })
	told := map[string]bool{}
	for _, r := range runs {
		for i, g := range r.Spec.Groups {
			packed := !g.OwnsJob() && (g.Gang != "" || g.Count > 1)
			if !packed || g.Resources.MemoryMiB == 0 {
				continue
			}
			partitions, err := readPartitions()
			if err != nil {
				return
			}
			most := maxMemoryPerCPU(a.Policy(ctx), slurm.NamedPartitions(partitions, g.Slurm.Partition))
			if most == 0 || g.Resources.MemoryMiB <= most*max(1, g.Resources.CPUs) {
				continue
			}
			cpus := (g.Resources.MemoryMiB + most - 1) / most
			r.Spec.Groups[i].Resources.CPUs = cpus
			remark := fmt.Sprintf("each worker of %s gets %d CPUs, as the site allows %s of memory for one", g.Name, cpus, spec.FormatSize(most))
			if !told[remark] {
				a.Log.Info(remark)
			}
			told[remark] = true
		}
	}
}

// maxMemoryPerCPU returns the most that any of the partitions allows, or 0 if one sets no limit.
func maxMemoryPerCPU(policy slurm.Policy, partitions []slurm.Partition) (most int) {
	for _, partition := range partitions {
		limit := cmp.Or(partition.MaxMemoryPerCPUMiB, policy.MaxMemoryPerCPUMiB)
		if limit == 0 {
			return 0
		}
		most = max(most, limit)
	}
	return most
}

// noRoomForNextJob says why the site would refuse a job that the run's own jobs submit, if that is so.
func (a *App) noRoomForNextJob(r *store.Run, s *record.State) string {
	if a.Policy == nil || r.Kind().Placement != kind.OnNodes {
		return ""
	}
	for _, g := range r.Spec.Groups {
		startsLater := s.Groups[g.Name].Ready.IsZero() || r.Evaluates(g.Name)
		if !startsLater && !r.Trains(g.Name) && !g.Checkpoint {
			continue
		}
		policy := a.Policy(context.Background())
		if !policy.HasLimits() {
			return ""
		}
		partitions, _ := a.Slurm.Partitions(context.Background()) // without them, their QOS is passed over
		for _, limit := range policy.Limits(g.Slurm.Account, g.Slurm.QOS, slurm.NamedPartitions(partitions, g.Slurm.Partition)[0]) {
			if limit.Resource == slurm.TRESJobs && len(s.Jobs) >= limit.Amount {
				return fmt.Sprintf("%s, so a job of this run cannot submit the next", limit)
			}
		}
	}
	return ""
}
