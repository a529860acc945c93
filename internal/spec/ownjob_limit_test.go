package spec

import "testing"

func TestOnlyALowLimitOnJobsPacksAGroup(t *testing.T) {
	for _, c := range []struct {
		count, maxJobs int
		slots          bool
	}{{288, 100, true}, {288, 0, true}, {288, 99, false}, {4, 4, true}, {5, 4, false}, {2000, 4, true}} {
		s := Spec{Backend: Slurm, Groups: []Group{{Name: "main", Count: c.count, Slurm: SlurmOptions{Placement: Auto}}}}
		s.ChooseSlots(c.maxJobs)
		if s.Groups[0].Slots != c.slots {
			t.Errorf("%d workers under max_jobs %d: slots is %v", c.count, c.maxJobs, !c.slots)
		}
	}
}
