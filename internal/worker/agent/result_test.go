package agent

import (
	"context"
	"maps"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/worker/executor"
)

func TestResultsAsProgramsWriteThem(t *testing.T) {
	for text, want := range map[string]struct {
		samples int64 // -1 for none
		metrics map[string]float64
	}{
		"":                           {-1, nil},
		`{"samples": null}`:          {-1, nil},
		"\ufeff{\"samples\": 0}\r\n": {0, nil},
		`{"samples": 6e2, "metrics": {"loss": 0.5, "note": "text", "ok": true}}`:      {600, map[string]float64{"loss": 0.5}},
		`{"samples": 3.0, "metrics": {"a": NaN, "b": -Infinity, "c": 1e999, "d": 2}}`: {3, map[string]float64{"d": 2}},
		`{"metrics": {"\u001b[2J": 1}}`:                                               {-1, nil},
	} {
		got, err := parseResult([]byte(text))
		if err != nil || !maps.Equal(got.metrics, want.metrics) || (got.samples == nil) != (want.samples < 0) || got.samples != nil && *got.samples != want.samples {
			t.Errorf("%s: %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{`{"samples": -1}`, `{"samples": 1.5}`, `{"samples": NaN}`, `{"samples": "6"}`, `{"samples": 1e13}`, `{"samples": 6`, `[6]`, `{"metrics": [1]}`, `{"buffers": "a"}`} {
		if _, err := parseResult([]byte(text)); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}

func TestTheKeysOfAResult(t *testing.T) {
	got, err := parseResult([]byte(`{"z": [NaN, NaN, NaN], "Samples": 2, "loss": 1, "BUFFERS": ["mean"], "metrics": null}`))
	must(t, err)
	equal(t, "samples", new(int64(2)), got.samples)
	equal(t, "buffers", []string{"mean"}, got.buffers)
	equal(t, "the first unknown key", "loss", got.unknownKey)
}

func TestAHugeResultIsRefusedUnread(t *testing.T) {
	onBench(t, "of 1 GiB", loneTrainerSpec, func(b *bench) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		b.work(b.trainsAnd(func(_ context.Context, task executor.Task) executor.Outcome {
			if err := os.Truncate(task.Result, 1<<30); err != nil {
				b.t.Error(err)
			}
			return exited(0)
		}))
		runtime.ReadMemStats(&after)
		if reason := b.worker(rank(0)).Last().Reason; !strings.HasSuffix(reason, "it is larger than 1 MiB") {
			b.t.Errorf("the attempt ended because %q", reason)
		}
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 100<<20 {
			b.t.Errorf("the agent allocated %d MiB", allocated>>20)
		}
	})
}
