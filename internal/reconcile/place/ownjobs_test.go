package place

import (
	"fmt"
	"slices"
	"testing"

	"github.com/fedsub/fedsub/allocate"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/sys/identity"
)

func inSlots(d Demand) { d.Run.Spec.Groups[0].Slots, d.Want.Slot = true, true }

func ofScript(array string) func(Demand) {
	return func(d Demand) { d.Run.Spec.Groups[0].Script = &spec.Script{Array: array} }
}

func TestOwnJobs(t *testing.T) {
	check(t, "backend: slurm\n", twoNodes(allocate.Limits{}), map[string][]ask{
		"a slot for each task":    {{gpus(3, 0.5), inSlots, "main.0-1; main.2"}},
		"also beyond what fits":   {{gpus(5, 1) + "slurm: {nodelist: elm}", inSlots, "main.0 not on ash; main.1 not on ash; main.2 not on ash; main.3 not on ash; main.4 not on ash"}},
		"workers that span nodes": {{"count: 2\nresources: {nodes: 2}", nil, "main.0; main.1"}},
		"more nodes than exist":   {{"resources: {nodes: 3}", nil, "this can never run: each worker needs 3 nodes, and the cluster has 2..."}},
	})
	check(t, "backend: slurm\n", twoNodes(allocate.Limits{MaxJobs: 2}), map[string][]ask{
		"each slot counts as a job": {{gpus(3, 1), inSlots, "main.0; main.1; max_jobs is 2, with 2 queued or running"}, {"", nil, "max_jobs is 2..."}},
		"a script's array is whole": {{"count: 3", ofScript("1-3"), "main.0; main.1; main.2"}, {"", ofScript(""), "max_jobs is 2..."}},
	})
	check(t, "backend: slurm\n", twoNodes(allocate.Limits{MaxGPUs: 3}), map[string][]ask{
		"all its nodes' GPUs count": {{"count: 2\nresources: {nodes: 2, gpus: 1}", nil, "main.0; max_gpus is 3, with 2 queued or running"}},
	})
}

func TestWhichJobsAreRequestedTogether(t *testing.T) {
	for name, c := range map[string]struct {
		spec   string
		change func(Demand)
		want   []string
	}{
		"slots":                     {gpus(3, 1), inSlots, []string{"1[0 1 2]"}},
		"but for a smaller one":     {gpus(5, 0.5), inSlots, []string{"1[0 1]", "3[]"}},
		"pinned ones":               {gpus(2, 1) + "slurm: {placement: pack}", inSlots, []string{"1[]", "2[]"}},
		"a script's own indexes":    {"count: 3", ofScript("2-6:2"), []string{"1[2 4 6]"}},
		"a script that is no array": {"", ofScript(""), []string{"1[]"}},
	} {
		d := demand(t, "run", "backend: slurm\n"+c.spec, c.change)
		outcomes, _ := Decide([]Demand{d}, Load{}, twoNodes(allocate.Limits{}), now)
		outcomes[0].AddJobs(d.State, identity.Process{}, now)
		var got []string
		for _, request := range outcomes[0].Requests() {
			got = append(got, fmt.Sprint(request.N, "", request.Elements()))
		}
		if !slices.Equal(got, c.want) || len(d.State.Wants) > 0 {
			t.Errorf("%s: want %v, got %v and %d wants", name, c.want, got, len(d.State.Wants))
		}
	}
}
