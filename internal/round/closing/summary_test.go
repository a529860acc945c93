package closing

import (
	"fmt"
	"math"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
)

func TestSummarize(t *testing.T) {
	part := func(client int, samples *int64, loss float64) record.Contribution {
		return record.Contribution{Client: client, Samples: samples, Metrics: map[string]float64{"loss": loss}}
	}
	n := func(samples int64) *int64 { return &samples }
	for name, c := range map[string]struct {
		round int
		parts []record.Contribution
		want  string
	}{
		"by samples":          {1, []record.Contribution{part(0, n(1), 4), part(1, n(3), 8)}, "[1 3] 4 map[loss:7]"},
		"alike without":       {1, []record.Contribution{part(0, nil, 4), part(1, nil, 8)}, "[1 1] 0 map[loss:6]"},
		"an empty client":     {1, []record.Contribution{part(0, n(0), 4), part(1, n(3), 8)}, "[0 3] 3 map[loss:8]"},
		"the first model":     {0, []record.Contribution{part(0, n(0), 4)}, "[1] 0 map[loss:4]"},
		"a mean that is huge": {1, []record.Contribution{part(0, n(9), math.MaxFloat64)}, "[9] 9 map[]"},
		"only some count":     {1, []record.Contribution{part(0, nil, 4), part(1, n(3), 8)}, "client 1 gave a sample count and client 0 did not"},
		"all are empty":       {1, []record.Contribution{part(0, n(0), 4)}, "its samples sum to zero"},
	} {
		summary, weights, err := Summarize(c.round, c.parts)
		got := fmt.Sprint(weights, " ", summary.Samples, " ", summary.Metrics)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestOneWorkerCannotNameTheBuffers(t *testing.T) {
	for name, byRank := range map[string]map[int][]string{
		"alone":       {0: {"mean"}},
		"adding":      {0: {"mean", "weight", "weight"}, 1: {"mean"}},
		"leaving out": {0: nil, 1: {"mean"}, 2: {"mean"}},
	} {
		if got := AgreedBuffers(byRank); !slices.Equal(got, []string{"mean"}) {
			t.Errorf("%s: %q", name, got)
		}
	}
}

func TestATensorsNameIsNoPattern(t *testing.T) {
	glob := LiteralGlobs([]string{`a[0]*?\`})[0]
	for name, want := range map[string]bool{`a[0]*?\`: true, `a0xy\`: false} {
		if got, err := path.Match(glob, name); got != want || err != nil {
			t.Errorf("%s matches %s: %t, %v", glob, name, got, err)
		}
	}
}
