package spec

import (
	"testing"

	"github.com/fedsub/fedsub/internal/testing/lab"
)

func TestSbatchTakesEveryMomentThatWeDo(t *testing.T) {
	cluster := lab.Start(t)
	for _, typed := range []string{
		"22:00", "9:05", "22:00:30", "9:05 pm", "9:05AM", "2030-01-31", "2030-01-31 22:00", "2030-01-31T8:00:05",
		"now", "now+90", "now+1hour", "now+2days", "now+1week", "now+30minutes", "now+5seconds",
		"today", "tomorrow", "midnight", "noon", "fika", "teatime",
	} {
		begin := one(t, ".", "command: x", Options{Set: []string{"slurm.begin=" + typed}}).Groups[0].Slurm.Begin
		cluster.Run(t, "sbatch", "--test-only", "--begin="+begin, "--wrap=true")
	}
}
