//go:build linux

package scale

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// sharedValues makes a model of 128 MiB, which has a block for each of 32 workers.
const sharedValues = 32 << 20

// mostRead returns the most models' worth of bytes that any process reads in one round. Its workers
// link the model in place of copying it, so that they read nothing themselves.
func mostRead(t testing.TB, r *rig.Rig, workers int, federate string) float64 {
	t.Helper()
	const work = `touch at.$FEDSUB_RUN.$FEDSUB_ROUND.$FEDSUB_RANK; [ $FEDSUB_ROUND = 1 ] || flock -s $FEDSUB_ROUND.gate true; exec ln "$FEDSUB_PARAMS" "$FEDSUB_OUTPUT"`
	gates := []*os.File{shut(t, r, "2.gate"), shut(t, r, "3.gate")}
	id := r.Submit(fmt.Sprintf("command: [sh, -c, %q]\ncount: %d\nfederate: {rounds: 3, init: model.safetensors, %s}\n", work, workers, federate))
	var read []map[int]float64
	for i, gate := range gates {
		for rank := range workers {
			r.AwaitFile(fmt.Sprintf("at.%s.%d.%d", id, i+2, rank))
		}
		read = append(read, bytesRead(r))
		rig.Must(t, gate.Close())
	}
	r.Await(id, "the end", func(s *view.Status) bool { return s.State.Ended() })
	rig.Equal(t, "the model", true, r.Read(r.Wait(0, id).Model) == r.Read("model.safetensors"))
	most := 0.0
	for pid, before := range read[0] {
		most = max(most, read[1][pid]-before)
	}
	return most / (4 * sharedValues)
}

// shut holds a lock on a file until that is closed.
func shut(t testing.TB, r *rig.Rig, name string) *os.File {
	file, err := os.Open(r.Write(name, ""))
	rig.Must(t, err)
	rig.Must(t, syscall.Flock(int(file.Fd()), syscall.LOCK_EX))
	return file
}

func bytesRead(r *rig.Rig) map[int]float64 {
	read := map[int]float64{}
	for _, pid := range r.Processes() {
		var bytes float64
		if _, err := fmt.Sscan(strings.TrimPrefix(r.Read(fmt.Sprintf("/proc/%d/io", pid)), "rchar:"), &bytes); err == nil {
			read[pid] = bytes
		}
	}
	return read
}

func BenchmarkBytesReadInARound(b *testing.B) {
	r := newUser(b, sharedValues)
	for b.Loop() {
		for _, workers := range []int{8, 16, 32} {
			b.ReportMetric(mostRead(b, r, workers, ""), fmt.Sprint("models@", workers))
		}
		b.ReportMetric(mostRead(b, r, 32, "strategy: {clip: 1}"), "models@32-clipped")
		// One agent verifies every update for a strategy's program, and so reads what a lone closer does.
		b.ReportMetric(mostRead(b, r, 32, "strategy: {command: 'ln $FEDSUB_PARAMS $FEDSUB_OUTPUT'}"), "models@32-alone")
	}
	b.ReportMetric(0, "ns/op")
}

func BenchmarkOwnStrategy(b *testing.B) {
	python := testenv.Python(b)
	r := newUser(b, 25_000_000)
	r.Write("strategy.py", "import fedsub\nfor step in fedsub.steps():\n    step.commit(step.average())\n")
	own := fmt.Sprintf("strategy: {command: [%q, strategy.py]}, init:", python)
	times := map[string][]float64{}
	for b.Loop() {
		for range 3 {
			for _, strategy := range []string{"init:", own} {
				spec := strings.Replace(federated(4, 8, doNothing), "init:", strategy, 1)
				times[strategy] = append(times[strategy], seconds(train(b, r, spec)[2:])...)
				rig.Must(b, os.RemoveAll(r.Home+"/runs"))
				rig.Must(b, os.Mkdir(r.Home+"/runs", 0o700))
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(times[own])*1000, "ms/round")
	b.ReportMetric(median(times[own])/median(times["init:"]), "x-built-in")
}
