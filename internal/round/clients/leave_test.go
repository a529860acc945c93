package clients

import (
	"slices"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

func TestWhoLeavesAtOnce(t *testing.T) {
	for name, c := range map[string]struct {
		burst *spec.Burst
		pins  map[int][]string
		gang  string
		want  []int
	}{
		"without burst":            {},
		"without min_workers":      {burst: &spec.Burst{}},
		"the highest ranks":        {burst: &spec.Burst{MinWorkers: 2}, want: []int{2, 3}},
		"but for one pinned here":  {burst: &spec.Burst{MinWorkers: 2}, pins: map[int][]string{3: {spec.Slurm}}, want: []int{1, 2}},
		"none of a gang's members": {burst: &spec.Burst{MinWorkers: 2}, gang: "all"},
	} {
		r := &record.Run{Spec: *federated(spec.Federate{Pin: c.pins})}
		r.Spec.Backend, r.Spec.Burst, r.Spec.Groups[0].Gang = spec.Slurm, c.burst, c.gang
		var got []int
		for _, id := range r.Workers() {
			if LeavesAtOnce(r, &record.State{}, id) {
				got = append(got, id.Rank)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: the ranks %v leave", name, got)
		}
	}
}
