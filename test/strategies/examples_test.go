//go:build linux

package strategies

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// fewImages makes shards of unequal sizes for seven clients, so that the weights of an average matter.
const fewImages = "EXAMPLES=300"

func withFashionExamples(t *testing.T) *rig.Rig {
	r := withPython(t, "torch", "safetensors")
	if _, err := os.Stat("/usr/share/datasets/fashion-mnist"); err != nil {
		testenv.Missing(t, "needs Debian's dataset-fashion-mnist")
	}
	rig.Must(t, os.CopyFS(r.Dir, os.DirFS("../../examples/fashion")))
	return r
}

func submitExample(r *rig.Rig, name string, settings ...string) string {
	flags := []string{"--set", "env." + fewImages}
	for _, setting := range settings {
		flags = append(flags, "--set", setting)
	}
	return r.Submit(r.Read(name+".yaml"), flags...)
}

// checkAgainstPlainLoop repeats a run's tasks in one process, and returns the clients' last scores there.
func checkAgainstPlainLoop(r *rig.Rig, s *view.Status, algorithm string, tasks int, variables ...string) []float64 {
	r.T.Helper()
	root, err := filepath.Abs("../..")
	rig.Must(r.T, err)
	loop := exec.CommandContext(r.T.Context(), testenv.Python(r.T), "-B", root+"/examples/testdata/plain_loops.py", algorithm, s.Model)
	for _, worker := range s.Workers {
		for _, attempt := range worker.Attempts {
			loop.Args = append(loop.Args, attempt.Log)
		}
	}
	loop.Env = append(variables, fewImages, "OMP_NUM_THREADS=1", "PYTHONPATH="+root+"/templates:"+r.Dir)
	loop.Stderr = r.T.Output()
	out, err := loop.Output()
	rig.Must(r.T, err)
	var got struct {
		Tasks  int
		Gap    float64
		Scores []float64
	}
	rig.Must(r.T, json.Unmarshal(out, &got))
	rig.Equal(r.T, "the tasks", tasks, got.Tasks)
	r.T.Logf("after %d rounds, the largest difference is %.2g", s.Round, got.Gap)
	if got.Gap > 1e-5 {
		r.T.Error("the model is not that of the plain loop")
	}
	return got.Scores
}

func TestFedNovaMatchesAPlainLoop(t *testing.T) {
	r := withFashionExamples(t)
	status := r.Wait(0, submitExample(r, "fednova", "federate.rounds=5", "federate.clients=7", "federate.fraction=0.6"))
	checkAgainstPlainLoop(r, status, "fednova", 5*4, "SPLIT=two-classes", "LR=0.01")
}

func TestFedBNMatchesAPlainLoopOnEveryClient(t *testing.T) {
	r := withFashionExamples(t)
	status := r.Wait(0, submitExample(r, "fedbn", "federate.rounds=4", "federate.clients=3", "federate.fraction=0.6"))
	want := checkAgainstPlainLoop(r, status, "fedbn", 4*2)
	scores := r.Records(status.ID, "score")
	var got []float64
	for _, client := range scores[len(scores)-1].Clients {
		got = append(got, client.Metrics["accuracy"])
	}
	rig.Equal(t, "each client's accuracy", want, got)
	rig.Equal(t, "the worst", slices.Min(want), status.Metrics["accuracy_worst"])
	if mean := (want[0] + want[1] + want[2]) / 3; math.Abs(status.Metrics["accuracy"]-mean) > 1e-9 {
		t.Errorf("the accuracy is %g, want %g", status.Metrics["accuracy"], mean)
	}
}

func TestSCAFFOLDMatchesAPlainLoopWhateverIsKilled(t *testing.T) {
	r := withFashionExamples(t)
	submit := func(rounds int) string {
		return submitExample(r, "scaffold", fmt.Sprint("federate.rounds=", rounds), "federate.clients=7", "federate.fraction=0.6", "retries=9", "federate.evaluate=null")
	}
	id, chance := submit(10_000), rand.New(rand.NewPCG(1, 0))
	r.Start("wait", id)
	const worker, strategy, agent = "scaffold.py\x00$", "scaffold.py\x00strategy\x00", "\x00agent\x00"
	victims := []string{worker, worker, worker, strategy, strategy, strategy, agent, agent}
	chance.Shuffle(len(victims), func(i, j int) { victims[i], victims[j] = victims[j], victims[i] })
	for _, victim := range append(victims, "") {
		committed := r.Status(id).Round
		r.Await(id, "another round", func(s *view.Status) bool { return s.Round > committed })
		if victim != "" {
			time.Sleep(time.Duration(chance.IntN(100)) * time.Millisecond) // to any point of a round
			testenv.Await(t, "a process to kill", func() bool { return killOne(r, chance, victim) })
		}
	}
	r.Expect(0, "finish", id)
	disturbed := r.Wait(0, id)

	undisturbed := r.Wait(0, submit(disturbed.Round))
	if r.Read(disturbed.Model) != r.Read(undisturbed.Model) {
		t.Error("the kills changed the model")
	}
	checkAgainstPlainLoop(r, undisturbed, "scaffold", disturbed.Round*4, "SPLIT=two-classes", "LR=0.01")
}

// killOne kills one of the user's processes whose arguments, followed by a dollar sign, contain the text.
func killOne(r *rig.Rig, chance *rand.Rand, text string) bool {
	found := slices.DeleteFunc(r.Processes(), func(pid int) bool {
		return !strings.Contains(r.Read(fmt.Sprintf("/proc/%d/cmdline", pid))+"$", text)
	})
	return len(found) > 0 && syscall.Kill(found[chance.IntN(len(found))], syscall.SIGKILL) == nil
}
