package rounds

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

// A step gives one value's next state from x, and from d, the updates' mean minus x. m and v are
// the optimizer's own. The formulas are Flower's, and for diloco those of torch's Nesterov SGD.
type step func(round int, x, d float64, m, v *float64) float64

func TestOptimizerStateOutlivesAResume(t *testing.T) {
	t.Parallel()
	const adaptive = "lr: 0.5, beta1: 0.8, beta2: 0.9, tau: 0.01"
	for strategy, next := range map[string]step{
		"fedavgm, lr: 0.5, momentum: 0.8": func(_ int, x, d float64, m, _ *float64) float64 {
			*m = 0.8**m + d
			return x + 0.5**m
		},
		"diloco, lr: 0.5, momentum: 0.8": func(_ int, x, d float64, m, _ *float64) float64 {
			*m = 0.8**m + d
			return x + 0.5*(d+0.8**m)
		},
		"fedadagrad, lr: 0.5, tau: 0.01": func(_ int, x, d float64, _, v *float64) float64 {
			*v += d * d
			return x + 0.5*d/(math.Sqrt(*v)+0.01)
		},
		"fedadam, " + adaptive: func(round int, x, d float64, m, v *float64) float64 {
			*m, *v = 0.8**m+0.2*d, 0.9**v+0.1*d*d
			rate := 0.5 * math.Sqrt(1-math.Pow(0.9, float64(round+1))) / (1 - math.Pow(0.8, float64(round+1)))
			return x + rate**m/(math.Sqrt(*v)+0.01)
		},
		"fedyogi, " + adaptive: func(_ int, x, d float64, m, v *float64) float64 {
			*m, *v = 0.8**m+0.2*d, *v-math.Copysign(0.1*d*d, *v-d*d)
			return x + 0.5**m/(math.Sqrt(*v)+0.01)
		},
	} {
		t.Run(strings.Split(strategy, ",")[0], func(t *testing.T) {
			r := rig.Local(t)
			spec := "count: 2\nfederate: {rounds: 4, strategy: {name: " + strategy + "}}\n"
			whole := r.Submit(spec + "command: toy")
			// This one is cancelled in round 3, resumed, and then extended.
			broken := r.Submit(spec+"command: if [ $FEDSUB_ROUND.$FEDSUB_RANK = 3.1 ]; then touch held; ./gate go; fi; toy", "--set", "federate.rounds=3")
			r.AwaitFile("held")
			r.Expect(0, "cancel", broken)
			r.Write("go", "")
			r.Expect(0, "resume", broken, "--wait")
			r.Expect(0, "resume", broken, "--rounds", "4", "--wait")

			want := make([]float64, toy.Size)
			for i := range want {
				var m, v float64
				for round := 1; round <= 4; round++ {
					want[i] = next(round, want[i], 5.0/3*float64(round+i)-want[i]/2, &m, &v)
				}
			}
			model := r.Wait(0, whole).Model
			rig.Equal(t, "the model", want, values(t, model), cmpopts.EquateApprox(1e-5, 0))
			rig.Equal(t, "the resumed model's bytes", r.Read(model), r.Read(r.Status(broken).Model))
		})
	}
}

func TestOneWildUpdate(t *testing.T) {
	t.Parallel()
	for strategy, want := range map[string]float64{
		"fedavg":                                 203,
		"median":                                 4,
		"{name: trimmed_mean, trim: 0.2}":        14.0 / 3,
		"krum":                                   2,
		"{name: krum, select: 2}":                1.5,
		"{name: fedavg, clip: 10}":               5,
		"{name: fedavgm, lr: 0.5}":               101.5,
		"{name: fedavgm, lr: 0.5, buffers: [w]}": 203,
	} {
		t.Run(strategy, func(t *testing.T) {
			r := rig.Local(t)
			save(r, "first.safetensors", tensor())
			for client, value := range []float64{1, 2, 4, 8, 1000} {
				save(r, fmt.Sprint(client, ".safetensors"), tensor(value))
			}
			s := r.Status(r.Submit(`command: cp $FEDSUB_CLIENT.safetensors "$FEDSUB_OUTPUT"
federate: {rounds: 1, clients: 5, init: first.safetensors, strategy: `+strategy+"}", "--wait"))
			rig.Equal(t, "the model", tensor(want).Values, values(t, s.Model), cmpopts.EquateApprox(1e-6, 0))
		})
	}
}

func TestBatchNormStatisticsAreOnlyAveraged(t *testing.T) {
	r := rig.Local(t)
	for name, value := range map[string]float64{"first": 0, "0": 2, "1": 7} {
		save(r, name+".safetensors", tensor(value),
			weights.Array{Name: "bn.running_var", DType: weights.F32, Shape: []int{1}, Values: []float64{value}},
			weights.Array{Name: "bn.num_batches_tracked", DType: "I64", Values: []float64{value * 2}})
	}
	s := r.Status(r.Submit(`command: cp $FEDSUB_CLIENT.safetensors "$FEDSUB_OUTPUT"
federate: {rounds: 1, clients: 2, init: first.safetensors, strategy: {name: fedavgm, lr: 0.5}}`, "--wait"))
	model, err := weights.Open(s.Model)
	rig.Must(t, err)
	defer model.Close()
	for name, want := range map[string]float64{"w": 2.25, "bn.running_var": 4.5, "bn.num_batches_tracked": 9} {
		got, err := model.Values(name)
		rig.Must(t, err)
		rig.Equal(t, name, want, got[0])
	}
}

func TestResumeNeedsSomethingToDo(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit("command: ./gate go; toy\nfederate: {rounds: 2}")
	rig.Mentions(t, r.Expect(2, "resume", id, "--rounds", "5").Stderr, "still")
	r.Write("go", "")
	r.Wait(0, id)
	rig.Mentions(t, r.Expect(2, "resume", id).Stderr, "--rounds")
	rig.Mentions(t, r.Expect(2, "resume", id, "--rounds", "2").Stderr, "2 rounds")
	s := r.Status(id)
	rig.Equal(t, "the run", "finished 2/2", fmt.Sprintf("%s %d/%d", s.State, s.Round, s.Rounds))
}
