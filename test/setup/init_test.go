package setup

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func submitStarter(r *rig.Rig, flags ...string) *view.Status {
	r.T.Helper()
	id := r.Expect(0, append([]string{"submit", "job.yaml", "--wait"}, flags...)...).Stdout
	return r.Status(strings.Fields(id)[0])
}

func TestInitOverwritesOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("train.py", "mine")
	rig.Mentions(t, r.Expect(1, "init").Stderr, "train.py exists", "--force")
	if r.Read("train.py") != "mine" || r.Read("job.yaml") != "" {
		t.Error("something was written")
	}
	rig.Mentions(t, r.Expect(2, "init", "jax", "--force").Stderr, "pytorch, batch, hybrid or library")
	r.Expect(2, "init", "--from", "absent.sbatch")
	r.Expect(2, "init", "batch", "--from", "train.py")
	r.Expect(0, "init", "batch", "--force")
	rig.Mentions(t, r.Read("job.yaml"), "There is no Slurm here")
	if _, err := os.Stat(r.Home); err == nil || r.Read("train.py") == "mine" {
		t.Error("init made a home, or kept the old script")
	}
	testenv.Python(t)
	submitStarter(r)
}

func TestTheFineTuneStarterCanBeSubmittedAgainAndSwept(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Expect(0, "init", "huggingface")
	quick := []string{"--set", "command=toy", "--set", "federate.rounds=1"}
	first := submitStarter(r, quick...)
	second := submitStarter(r, append(quick, "--set", "sweep.LR=[0.1, 0.01]")...)
	if first.Output == second.Output || !r.Exists(first.Output) || !r.Exists(second.Output) {
		t.Errorf("the outputs are %q and %q", first.Output, second.Output)
	}
}

func TestStarterRunsByHand(t *testing.T) {
	slow(t)
	testenv.Python(t, "torch")
	r := rig.New(t)
	r.Expect(0, "init")
	run(r, "python3", "train.py")
}

func TestStartersRunOnTheCluster(t *testing.T) {
	slow(t)
	testenv.Python(t, "torch")
	l := lab.Start(t)
	for _, kind := range []string{"pytorch", "batch", "hybrid"} {
		t.Run(kind, func(t *testing.T) {
			r := rig.OnLab(t, l, lab.User(t, 0))
			r.Expect(0, "init", kind)
			rig.Mentions(t, r.Read("job.yaml"), "this cluster has a100, v100", "partition: main", "scavenge: up to 4h, GPUs")
			s := submitStarter(r, map[string][]string{"hybrid": {"--count", "1"}}[kind]...) // its script is pytorch's
			if loss, ok := s.Metrics["loss"]; s.Backend != "slurm" || kind != "batch" && (s.Round != 10 || !ok || loss > 1) {
				t.Errorf("on %s, after round %d: %v", s.Backend, s.Round, s.Metrics)
			}
		})
	}
	t.Run("converted", func(t *testing.T) {
		r := rig.OnLab(t, l, lab.User(t, 0))
		r.Write("old.sbatch", `#!/bin/bash
#SBATCH -J old -p scavenge -t 10
#SBATCH --gres=gpu:v100:1 --mem=1G
#SBATCH --array=1-2
#SBATCH --output=old-%j.out
echo "$(hostname) $CUDA_VISIBLE_DEVICES" > "task-$SLURM_ARRAY_TASK_ID"
`)
		rig.Mentions(t, r.Expect(0, "init", "--from", "old.sbatch").Stderr, "runs unchanged")
		submitStarter(r)
		for _, name := range []string{"task-1", "task-2"} {
			if got := r.Read(name); got != "v1 0\n" && got != "v1 1\n" {
				t.Errorf("%s: %q", name, got)
			}
		}
	})
}

func TestRehearsal(t *testing.T) {
	slow(t)
	box.Need(t)
	r := rig.New(t)
	server := r.Command("rehearse", "--boot", "0s")
	pipe, _ := server.StdoutPipe()
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	output := bufio.NewReader(pipe)
	line, _ := output.ReadString('\n')
	if !strings.HasPrefix(line, "export VAST_URL=http://127.0.0.1:") {
		t.Fatalf("the first line: %q", line)
	}
	r.Env = append(r.Env, strings.Fields(line)[1:]...)
	marker := filepath.Join(r.Home, "format.json")
	submitted := r.Expect(0, "submit", r.Write("job.yaml", "backend: vast\nresources: {gpus: 1}\nburst: {budget: 1}\ncommand: 'test ! -e "+marker+"'\n"))
	s := r.Wait(0, strings.TrimSpace(submitted.Stdout))
	rig.Mentions(t, submitted.Stderr, "this is a rehearsal")
	rig.Mentions(t, r.Expect(0, "status", s.ID).Stdout, "pretend spend  $")
	if r.Read(marker) == "" || s.Workers[0].Attempts[0].Backend != "vast" {
		t.Errorf("the run proves nothing: %+v", s.Workers)
	}
	_ = server.Process.Signal(syscall.SIGINT)
	rest, _ := io.ReadAll(output)
	if err := server.Wait(); err != nil {
		t.Error(err)
	}
	rig.Mentions(t, string(rest), "instances rented: 1, not destroyed: 0")
}
