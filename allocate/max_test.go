package allocate

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestMaxCutsJobs(t *testing.T) {
	for name, c := range map[string]struct {
		tasks, least, most, maxJobs int
		want                        string
	}{
		"what fits now":             {tasks: 5, least: 1, most: 2, want: "2 now, 2 now, 1 now, "},
		"below the least of use":    {tasks: 4, least: 4, most: 2, want: "2 now, 2 now, "},
		"what must queue":           {tasks: 12, least: 8, most: 2, want: "2 now, 2 now, 2 now, 2 now, 2 queued, 2 queued, "},
		"the rest of a quorum":      {tasks: 5, least: 5, most: 2, want: "2 now, 2 now, 1 now, "},
		"no more jobs than allowed": {tasks: 6, least: 1, most: 2, maxJobs: 2, want: "2 now, 2 now, 2 wait, "},
	} {
		r := request("r", Shape{GPUs: 1, GPUType: "a100"}, c.tasks, c.least)
		r.Max = c.most
		snapshot := site(4, 4, r)
		snapshot.Limits.MaxJobs = c.maxJobs
		plan, got := Decide(snapshot, now), ""
		for _, job := range plan.Jobs {
			got += fmt.Sprint(job.Tasks[0], map[bool]string{true: " now, ", false: " queued, "}[job.Fits])
		}
		for _, wait := range plan.Waits {
			got += fmt.Sprint(wait.Tasks, " wait, ")
		}
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}
