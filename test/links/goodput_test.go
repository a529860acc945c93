package links

import (
	"fmt"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

// BenchmarkGoodput has four workers. Rank 2 is three times slower, and rank 3 is on a host behind a
// link where the model's round trip takes four times its training.
func BenchmarkGoodput(b *testing.B) {
	const values, trainingSeconds = 2_100_000, 1.5
	r, far := withTorch(b, 1, "testdata")
	far.Throttle(int64(2 * 4 * values / (4 * trainingSeconds)))
	run := func(federate string) *view.Status {
		return r.Wait(0, r.Submit(fmt.Sprintf(`{backend: local, count: 4, burst: {to: [hosts], min_workers: 1}, command: [python3, unequal.py], sync: [unequal.py],
			env: {VALUES: %d, OMP_NUM_THREADS: 1}, federate: {pin: {0: [local], 1: [local], 2: [local], 3: [%s]}, %s}}`, values, far.Alias, federate)))
	}
	for b.Loop() {
		plain := run("rounds: 4, compress: none")
		b.ReportMetric(100**plain.Goodput, "%-plain")
		b.Log(plain.GoodputAdvice)

		paced := run("rounds: 12, compress: int4, pace: 4.5s")
		b.ReportMetric(100**paced.Goodput, "%-int4-pace")
		b.ReportMetric(100*shareTrained(r, paced, 0, 1, 2, 3), "%-int4-pace-by-script")
		for _, round := range r.Records(paced.ID, "round") {
			rig.Equal(b, "the updates that a round has used", 4, len(round.Clients))
		}

		async := run("rounds: 16, compress: none, async: {buffer: 4}")
		b.ReportMetric(100*shareTrained(r, async, 0, 1, 2), "%-async-cluster")
		b.ReportMetric(float64(async.Dropped), "async-late")
	}
	b.ReportMetric(0, "ns/op")
}

// shareTrained divides the seconds of those ranks' used steps, by the script's own count, by the time that they ran.
func shareTrained(r *rig.Rig, s *view.Status, ranks ...int) float64 {
	var trained, held float64
	for _, rank := range ranks {
		for _, attempt := range s.Workers[rank].Attempts {
			held += attempt.End.Sub(attempt.Start).Seconds()
		}
		for _, round := range r.Records(s.ID, "round") {
			for _, update := range round.Clients {
				if update.Rank == rank {
					trained += update.Metrics["seconds"]
				}
			}
		}
	}
	return trained / held
}
