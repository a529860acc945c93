package control

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

func TestPlanLocalSharesCards(t *testing.T) {
	type ask struct {
		count int
		gpus  float64
	}
	for name, c := range map[string]struct {
		asks []ask
		want []string
	}{
		"an evaluator joins its trainers": {[]ask{{2, 0.25}, {1, 0.25}, {1, 1}}, []string{"[a]", "[a]", "[b]"}},
		"a full card takes no more":       {[]ask{{3, 1.0 / 3}, {1, 0.01}}, []string{"[a]", "[b]"}},
		"only the last task is partial":   {[]ask{{5, 0.25}, {3, 0.25}}, []string{"[a b]", "[b]"}},
		"a part is no whole card":         {[]ask{{1, 0.1}, {1, 2}}, []string{"[a]", "it needs 2 GPUs, and this machine has 1 of 2 free"}},
		"the fullest card comes first":    {[]ask{{1, 0.5}, {1, 0.75}, {1, 0.25}, {1, 0.5}}, []string{"[a]", "[b]", "[b]", "[a]"}},
		"a part does not pass a whole":    {[]ask{{1, 1}, {1, 0.5}, {1, 1}, {1, 0.5}}, []string{"[a]", "[b]", "it needs 1 GPU, and this machine has 0 of 2 free", "its GPUs are promised to run2"}},
	} {
		var demands []*demand
		for i, a := range c.asks {
			part := record.Part{Group: "main"}
			for rank := range a.count {
				part.Ranks = append(part.Ranks, rank)
			}
			group := spec.Group{Name: "main", Count: a.count, Resources: spec.Resources{GPUs: a.gpus}}
			demands = append(demands, &demand{
				run:   &store.Run{Run: record.Run{ID: fmt.Sprint("run", i), Spec: spec.Spec{Groups: []spec.Group{group}}}},
				state: &record.State{}, want: &record.Want{Backend: spec.Local, Parts: []record.Part{part}},
			})
		}
		planLocal(demands, func(*store.Run) []string { return []string{"a", "b"} }, &load{})
		var got []string
		for _, d := range demands {
			outcome := d.reason
			for _, job := range d.jobs {
				outcome += fmt.Sprint(job.Parts[0].GPUs)
			}
			got = append(got, outcome)
		}
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}
