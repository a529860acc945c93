package examples

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

// user is someone with the binary, a copy of the examples, and a cluster.
type user struct {
	dir string
	env []string
}

type status struct {
	State   string
	Round   int
	Model   string
	Metrics map[string]float64
	Workers []struct{ Attempts []struct{ Log string } }
}

func (u user) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env = u.dir, u.env
	return cmd
}

func (u user) fedsub(args ...string) *exec.Cmd { return u.command(u.dir+"/fedsub", args...) }

// run submits a spec with each setting, and waits for it to finish.
func (u user) run(t *testing.T, spec string, settings ...string) (s status) {
	t.Helper()
	args := []string{"submit", spec, "--set", "backend=slurm"}
	for _, setting := range settings {
		args = append(args, "--set", setting)
	}
	var remarks strings.Builder
	submit := u.fedsub(args...)
	submit.Stderr = &remarks
	out, err := submit.Output()
	if err != nil {
		t.Fatalf("submit: %v\n%s", err, &remarks)
	}
	id := strings.TrimSpace(string(out))
	if out, err := u.fedsub("wait", id, "--timeout", "8m").CombinedOutput(); err != nil {
		t.Fatalf("wait: %v\n%s", err, out)
	}
	out, err = u.fedsub("status", id, "--json").Output()
	if err != nil || json.Unmarshal(out, &s) != nil || s.State != "finished" {
		t.Fatalf("status: %v\n%s", err, out)
	}
	return s
}

func (s status) logs() (paths []string) {
	for _, worker := range s.Workers {
		for _, attempt := range worker.Attempts {
			paths = append(paths, attempt.Log)
		}
	}
	return paths
}

func (s status) expectLog(t *testing.T, want string) {
	t.Helper()
	var all strings.Builder
	for _, path := range s.logs() {
		text, _ := os.ReadFile(path)
		all.Write(text)
	}
	if !strings.Contains(all.String(), want) {
		t.Errorf("no log has %q:\n%s", want, &all)
	}
}

func needFashion(t *testing.T) string {
	python := testenv.Python(t, "torch", "safetensors")
	if _, err := os.Stat("/usr/share/datasets/fashion-mnist"); err != nil {
		testenv.Missing(t, "needs Debian's dataset-fashion-mnist")
	}
	return python
}

func TestOnSlurm(t *testing.T) {
	cluster := lab.Start(t)
	dir := cluster.TempDir(t)
	if err := os.Symlink(rig.Bin(t)+"/fedsub", dir+"/fedsub"); err != nil {
		t.Fatal(err)
	}
	if err := os.CopyFS(dir, os.DirFS(".")); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(dir+"/config.yaml", []byte("slurm: {poll_interval: 1s}\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	u := user{dir, append(cluster.Env(),
		"PATH="+os.Getenv("PATH"), "HOME="+dir, "FEDSUB_HOME="+dir+"/home", "FEDSUB_CONFIG="+dir+"/config.yaml", "GLOO_SOCKET_IFNAME=lo")}

	t.Run("fedavg matches a plain loop", func(t *testing.T) {
		t.Parallel()
		python := needFashion(t)
		// The shards differ in size, so that the weights of the average matter.
		s := u.run(t, "fashion/fedavg.yaml", "federate.rounds=3", "federate.clients=7", "federate.fraction=0.6",
			"env.EXAMPLES=200", "env.SPLIT=two-classes", "env.MU=0.1")
		library, _ := filepath.Abs("../templates")
		reference := u.command(python, append([]string{"-B", "fashion/reference.py", s.Model}, s.logs()...)...)
		reference.Env = append(reference.Environ(), "PYTHONPATH="+library, "OMP_NUM_THREADS=1", "EXAMPLES=200", "SPLIT=two-classes", "MU=0.1")
		if out, err := reference.CombinedOutput(); err != nil || !strings.Contains(string(out), "3 rounds, 12 updates") {
			t.Errorf("%v\n%s", err, out)
		}
		s.expectLog(t, "round 3: accuracy")
	})

	t.Run("batchnorm", func(t *testing.T) {
		t.Parallel()
		needFashion(t)
		s := u.run(t, "fashion/batchnorm.yaml", "federate.rounds=1", "env.EXAMPLES=1000", "env.STEPS=50")
		if filepath.Ext(s.Model) != ".pt" || s.Metrics["accuracy"] < 0.6 {
			t.Errorf("got %s with %v", s.Model, s.Metrics)
		}
	})

	t.Run("diloco", func(t *testing.T) {
		t.Parallel()
		testenv.Python(t, "torch")
		s := u.run(t, "diloco/diloco.yaml", "federate.rounds=2", "env.STEPS=10")
		// A uniform guess among the bytes has the loss 5.55.
		if loss, ok := s.Metrics["held_out_loss"]; !ok || loss > 4 {
			t.Errorf("got %v", s.Metrics)
		}
	})

	t.Run("batch", func(t *testing.T) {
		t.Parallel()
		u.run(t, "batch/primes.yaml").expectLog(t, "9592 primes")
	})

	t.Run("gang", func(t *testing.T) {
		t.Parallel()
		testenv.Python(t, "torch")
		s := u.run(t, "gang/regression.yaml")
		for rank := range 2 {
			s.expectLog(t, fmt.Sprintf("member %d of 2: y = 3.00x + 1.00", rank))
		}
	})
}
