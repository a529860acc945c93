package links

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// megabit is one Mbit/s, in bytes a second.
const megabit = 1e6 / 8

// withTorch returns a user with a copy of some folders' files, and a host that has PyTorch and fedsub.
func withTorch(b *testing.B, slots int, folders ...string) (*rig.Rig, *box.Box) {
	python, r := testenv.Python(b, "torch", "safetensors"), rig.New(b)
	for _, folder := range folders {
		rig.Must(b, os.CopyFS(r.Dir, os.DirFS(folder)))
	}
	far := box.Start(b, box.Options{Hide: []string{r.Root}, Env: []string{"PATH=" + filepath.Dir(python) + ":/usr/bin:/bin"}})
	r.Configure(rig.Quick + box.Listed(r, slots, far))
	r.Wait(0, r.Submit("{backend: ssh, command: 'true'}"))
	return r, far
}

// BenchmarkBytes counts all that crosses a throttled link in both directions, SSH's own bytes included,
// while PyTorch trains at the far end. It leaves out the first model, which is a full copy.
func BenchmarkBytes(b *testing.B) {
	r, far := withTorch(b, 1, "../../examples/diloco", "testdata")
	far.Throttle(50 * megabit)
	for _, training := range []struct{ dtype, rate, ways string }{{"float32", "2e-3", "lossless int8 int4"}, {"bfloat16", "2e-5", "lossless"}} {
		b.Run(training.dtype, func(b *testing.B) {
			env := fmt.Sprintf("DTYPE: %s, LR: %s", training.dtype, training.rate)
			plain := measureRounds(r, far, env, "none", 3)
			b.ReportMetric(plain.bytes/1e6, "none-MB/round")
			b.ReportMetric(plain.seconds, "none-s/round")
			for compress := range strings.FieldsSeq(training.ways) {
				got := measureRounds(r, far, env, compress, 3)
				b.ReportMetric(plain.bytes/got.bytes, compress+"-x-fewer")
				b.ReportMetric(got.seconds, compress+"-s/round")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkFastLink shows that lossless steps aside on loopback, where it would cost time.
func BenchmarkFastLink(b *testing.B) {
	const env, rounds = "DTYPE: float32, LR: 2e-3", 12
	r, far := withTorch(b, 1, "../../examples/diloco", "testdata")
	plain, lossless := measureRounds(r, far, env, "none", rounds), measureRounds(r, far, env, "lossless", rounds)
	b.ReportMetric(plain.bytes/lossless.bytes, "x-fewer-bytes")
	b.ReportMetric(lossless.seconds/plain.seconds, "lossless/none-time")
	b.ReportMetric(0, "ns/op")
}

// roundCost is what one round's model and update take on the link, their encoding and decoding included.
type roundCost struct{ bytes, seconds float64 }

func measureRounds(r *rig.Rig, far *box.Box, env, compress string, counted int) (cost roundCost) {
	gates := box.Outside(r.T)
	id := r.Submit(fmt.Sprintf(`{backend: ssh, command: [python3, tune.py], sync: [tune.py, diloco.py],
		env: {%s, GATES: %s, OMP_NUM_THREADS: 1}, federate: {rounds: %d, compress: %s}}`, env, gates, counted+1, compress))
	var traffic []int64
	for round := 1; round <= counted+1; round++ {
		r.AwaitFile(fmt.Sprint(gates, "/reached.", round))
		in, out := far.Traffic()
		traffic = append(traffic, in+out)
		touch(r.T, fmt.Sprint(gates, "/open.", round))
	}
	r.Wait(0, id)
	cost.bytes = float64(traffic[counted]-traffic[0]) / float64(counted)
	cost.seconds = transferSeconds(r, id, 2) / float64(counted)
	return cost
}

// transferSeconds adds up the time that models and updates took, from a round on.
func transferSeconds(r *rig.Rig, id string, firstRound int) (seconds float64) {
	run := r.Open(id)
	state, err := run.State().Read()
	rig.Must(r.T, err)
	entries, err := run.Journal(state.Value)
	rig.Must(r.T, err)
	for _, entry := range entries {
		if entry.Kind != "round" || entry.Round.Round < firstRound {
			continue
		}
		for _, update := range entry.Round.Clients {
			seconds += update.Download + update.Upload
		}
	}
	return seconds
}

// BenchmarkQuality runs two of the examples with every worker on a host, exactly and with int4, and
// reports the mean of the last model's score over three seeds.
func BenchmarkQuality(b *testing.B) {
	for _, example := range []struct{ folder, spec, rounds, score string }{
		{"fashion", "fedavg.yaml", "40", "accuracy"}, {"diloco", "diloco.yaml", "20", "held_out_loss"},
	} {
		b.Run(example.folder, func(b *testing.B) {
			const seeds = 3
			r, far := withTorch(b, 3, "../../examples/"+example.folder)
			far.Throttle(200 * megabit)
			for _, compress := range []string{"none", "int4"} {
				var sum float64
				for seed := 1; seed <= seeds; seed++ {
					id := r.Submit(r.Read(example.spec), "--set", "backend=ssh", "--set", "federate.compress="+compress,
						"--set", fmt.Sprint("federate.seed=", seed), "--set", "federate.rounds="+example.rounds, "--set", "federate.evaluate.every="+example.rounds)
					r.Expect(0, "wait", id)
					score, scored := r.Status(id).Metrics[example.score]
					if !scored {
						b.Fatalf("%s has no %s", id, example.score)
					}
					b.Logf("%s, seed %d: %.4f", compress, seed, score)
					sum += score
				}
				b.ReportMetric(sum/seeds, compress+"-"+example.score)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}
