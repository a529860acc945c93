//go:build linux

package scale

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func BenchmarkManyWorkers(b *testing.B) {
	r := newUser(b, 8)
	times := map[int][]float64{}
	for b.Loop() {
		for range 3 {
			for _, workers := range []int{32, 256} {
				times[workers] = append(times[workers], seconds(train(b, r, federated(workers, 8, doNothing))[1:])...)
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(times[256])*1000, "ms/round@256")
	b.ReportMetric(median(times[256])/median(times[32])/8, "x-linear")
}

// longRun returns a run's rounds, and the files in the home during round 10 and during the last.
func longRun(t testing.TB, n int) (rounds []*record.RoundRecord, early, late int) {
	t.Helper()
	r := newUser(t, 8)
	script := fmt.Sprintf(`case $FEDSUB_RANK.$FEDSUB_ROUND in 0.10|0.%d) find "$FEDSUB_HOME" >files.$FEDSUB_ROUND; esac; `, n)
	rounds = train(t, r, federated(2, n, script+doNothing))
	return rounds, strings.Count(r.Read("files.10"), "\n"), strings.Count(r.Read(fmt.Sprint("files.", n)), "\n")
}

func TestFilesDoNotPileUp(t *testing.T) {
	t.Parallel()
	// The slack is for the other worker's task, and for the last inbox, which may not be gone yet.
	if _, early, late := longRun(t, 120); early == 0 || late > early+20 {
		t.Errorf("the home has %d files in round 10, and %d in round 120", early, late)
	}
}

func BenchmarkRound10000(b *testing.B) {
	for b.Loop() {
		rounds, early, late := longRun(b, 10000)
		first, last := median(seconds(rounds[10:510])), median(seconds(rounds[9500:]))
		b.ReportMetric(last*1000, "ms/round")
		b.ReportMetric(last/first, "x-round-10")
		b.ReportMetric(float64(early), "files@10")
		b.ReportMetric(float64(late), "files@10000")
	}
	b.ReportMetric(0, "ns/op")
}

// floor times what no round can do without: four copies of the model, one read of each, and one
// write. The copies and the reads each run side by side, and deleting the files is not counted.
func floor(b *testing.B, r *rig.Rig) float64 {
	model := r.Path("model.safetensors")
	info, err := os.Stat(model)
	rig.Must(b, err)
	name := func(i int) string { return r.Path(fmt.Sprint("floor.", i)) }
	four := func(do func(i int) error) {
		var group errgroup.Group
		for i := range 4 {
			group.Go(func() error { return do(i) })
		}
		rig.Must(b, group.Wait())
	}
	const block = 256 << 10
	start := time.Now()
	four(func(i int) error { return exec.Command("cp", model, name(i)).Run() })
	four(func(i int) error {
		f, err := os.Open(name(i))
		if err != nil {
			return err
		}
		defer f.Close()
		_, err = io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{f}, make([]byte, block))
		return err
	})
	out, err := os.Create(name(4))
	rig.Must(b, err)
	for buffer, left := make([]byte, block), info.Size(); left > 0; left -= block {
		_, err := out.Write(buffer[:min(left, block)])
		rig.Must(b, err)
	}
	rig.Must(b, out.Close())
	took := time.Since(start)
	for i := range 5 {
		rig.Must(b, os.Remove(name(i)))
	}
	return took.Seconds()
}

func BenchmarkWholeRound(b *testing.B) {
	r := newUser(b, 25_000_000)
	var rounds, floors []float64
	for b.Loop() {
		for range 5 {
			floors = append(floors, floor(b, r), floor(b, r), floor(b, r))
			rounds = append(rounds, seconds(train(b, r, federated(4, 6, doNothing))[2:])...)
			rig.Must(b, os.RemoveAll(r.Home+"/runs"))
			rig.Must(b, os.Mkdir(r.Home+"/runs", 0o700))
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(rounds)*1000, "ms/round")
	b.ReportMetric(median(floors)*1000, "ms/floor")
	b.ReportMetric(median(rounds)/median(floors), "x-floor")
}

const resident = `import fedsub, numpy
for task in fedsub.rounds({"w": numpy.zeros(8, "float32")}):
    task.submit(samples=1)
`

func BenchmarkTinyRound(b *testing.B) {
	python := testenv.Python(b, "numpy")
	r := newUser(b, 8)
	r.Write("resident.py", resident)
	var stays, starts []float64
	for b.Loop() {
		for range 3 {
			stays = append(stays, seconds(train(b, r, federated(4, 300, "exec '"+python+"' resident.py"))[1:])...)
			starts = append(starts, seconds(train(b, r, federated(4, 300, doNothing))[1:])...)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(stays)*1000, "ms/round")
	b.ReportMetric(median(stays)/median(starts), "x-a-cp-per-task")
}
