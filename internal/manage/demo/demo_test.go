package demo

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/internal/spec"
)

func work(t testing.TB, mode string, env map[string]string) (r result) {
	t.Helper()
	env["FEDSUB_RESULT"] = filepath.Join(t.TempDir(), "result.json")
	if err := Worker(mode, func(name string) string { return env[name] }); err != nil {
		t.Fatal(err)
	}
	if text, err := os.ReadFile(env["FEDSUB_RESULT"]); err == nil {
		if err := json.Unmarshal(text, &r); err != nil {
			t.Fatal(err)
		}
	}
	return r
}

func trainEnv(params, output string, seed, client int) map[string]string {
	return map[string]string{
		"FEDSUB_PARAMS": params, "FEDSUB_OUTPUT": output,
		"FEDSUB_SEED": strconv.Itoa(seed), "FEDSUB_CLIENT": strconv.Itoa(client),
	}
}

// federate returns the accuracy after some rounds.
func federate(t *testing.T, seed, clients, rounds int) float64 {
	dir := t.TempDir()
	model := filepath.Join(dir, "0.safetensors")
	work(t, "train", trainEnv("", model, seed, 0))
	for round := 1; round <= rounds; round++ {
		step := aggregate.Request{Base: model, Step: round, Output: filepath.Join(dir, fmt.Sprint(round, ".safetensors"))}
		for client := range clients {
			update := filepath.Join(dir, fmt.Sprint(round, "-", client, ".safetensors"))
			r := work(t, "train", trainEnv(model, update, 1000*seed+round, client))
			step.Inputs = append(step.Inputs, aggregate.Input{Path: update, Weight: int64(r.Samples)})
		}
		if _, err := aggregate.Run(t.Context(), step); err != nil {
			t.Fatal(err)
		}
		model = step.Output
	}
	return work(t, "evaluate", map[string]string{"FEDSUB_PARAMS": model}).Metrics["accuracy"]
}

func TestFourWorkersLearnEveryDigit(t *testing.T) {
	t.Parallel()
	// A point above the 95% that the demo promises, so that other seeds keep the promise too.
	if accuracy := federate(t, 1, 4, 40); accuracy < 0.96 {
		t.Errorf("accuracy %.3f, want at least 0.96", accuracy)
	}
}

func TestOneWorkerLearnsHalf(t *testing.T) {
	t.Parallel()
	if accuracy := federate(t, 1, 1, 40); accuracy < 0.4 || accuracy > 0.6 {
		t.Errorf("accuracy %.3f, want about 0.5", accuracy)
	}
}

func TestShardsPartitionTheTrainingDigits(t *testing.T) {
	data, err := loadDigits()
	training, heldOut := data.training, data.heldOut
	if err != nil || len(training) != 1437 || len(heldOut) != 360 {
		t.Fatalf("%d and %d digits, %v", len(training), len(heldOut), err)
	}
	left := map[digit]int{}
	for _, d := range training {
		left[d]++
	}
	for index := range shardLabels {
		labels := map[int]bool{}
		for _, d := range shard(training, index) {
			labels[d.label] = true
			left[d]--
		}
		if len(labels) != 5 {
			t.Errorf("shard %d has the labels %v", index, labels)
		}
	}
	for d, count := range left {
		if count != 0 {
			t.Fatalf("a %d is dealt %d times too few", d.label, count)
		}
	}
}

func TestSeedAndClientFixTheUpdate(t *testing.T) {
	first := filepath.Join(t.TempDir(), "first.safetensors")
	work(t, "train", trainEnv("", first, 1, 0))
	update := func(seed, client int) []byte {
		path := filepath.Join(t.TempDir(), "update.safetensors")
		if r := work(t, "train", trainEnv(first, path, seed, client)); r.Samples < 300 || r.Metrics["loss"] <= 0 {
			t.Errorf("result %+v", r)
		}
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	want := update(7, 1)
	if !bytes.Equal(update(7, 1), want) {
		t.Error("the same task gave two updates")
	}
	if bytes.Equal(update(8, 1), want) || bytes.Equal(update(7, 2), want) {
		t.Error("another task gave the same update")
	}
}

func TestSpecIsAnOrdinaryOne(t *testing.T) {
	const exe = `/a b/"c" \\ 'd' $e %s #é😀/fedsub`
	runs, err := spec.Parse("demo.yaml", Spec(exe), t.TempDir(), spec.Options{})
	if err != nil {
		t.Fatal(err)
	}
	run := runs[0]
	for name, mode := range map[string]string{run.Federate.Group: "train", spec.EvaluateGroup: "evaluate"} {
		if g := run.Group(name); !slices.Equal(g.Command.Argv, []string{exe, "demo-worker", mode}) || g.Resources.GPUs != 0 {
			t.Errorf("the group %s is %+v", name, g)
		}
	}
}

func TestBadCalls(t *testing.T) {
	for _, c := range []struct {
		mode string
		env  map[string]string
		want string
	}{
		{"fly", nil, "use train or evaluate"},
		{"train", nil, "FEDSUB_OUTPUT is not set"},
		{"evaluate", nil, "FEDSUB_PARAMS is not set"},
		{"train", map[string]string{"FEDSUB_OUTPUT": "x.pt", "FEDSUB_CLIENT": "-1"}, "FEDSUB_CLIENT"},
	} {
		if err := Worker(c.mode, func(name string) string { return c.env[name] }); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s with %v: got %v, want %q", c.mode, c.env, err, c.want)
		}
	}
}

func BenchmarkTask(b *testing.B) {
	first, update := filepath.Join(b.TempDir(), "first.safetensors"), filepath.Join(b.TempDir(), "update.safetensors")
	work(b, "train", trainEnv("", first, 1, 0))
	for b.Loop() {
		work(b, "train", trainEnv(first, update, 1, 0))
	}
}
