package pages_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
)

// BenchmarkMemory reports the peak memory of reading 10,000 rounds of 256 workers. Run it with -benchtime 1x.
func BenchmarkMemory(b *testing.B) {
	r := rig.New(b)
	id := longRun(r, "", 256, 10_000)
	for _, line := range []string{
		"report -o - --format html", "report -o - --format csv", "report -o - --format json", "report -o - --format trace",
		"report -o logs --format tensorboard", "events --json",
	} {
		words := strings.Fields(line)
		b.Run(words[0]+"_"+words[len(words)-1], func(b *testing.B) {
			for b.Loop() {
				cmd := r.Command(append(words, id)...)
				rig.Must(b, cmd.Run())
				b.ReportMetric(float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)*1024/1e6, "peak-MB")
			}
		})
	}
}
