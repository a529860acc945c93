// Package models tests fedsub with transformers, peft, accelerate, Lightning and FSDP. Everything
// is offline, with tiny models that are built from a config.
package models

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

var libraries = []string{"torch", "transformers", "peft", "accelerate", "lightning"}

// researcher returns a user whose project folder has this package's scripts and the examples.
func researcher(t *testing.T, modules ...string) *rig.Rig {
	t.Helper()
	if testing.Short() {
		t.Skip("PyTorch is slow to start")
	}
	testenv.Python(t, modules...)
	t.Parallel()
	r := rig.New(t)
	r.Env = append(r.Env, "HF_HUB_OFFLINE=1", "HF_HUB_DISABLE_TELEMETRY=1", "OMP_NUM_THREADS=1", "GLOO_SOCKET_IFNAME=lo", "SAMPLES=16")
	rig.Must(t, os.CopyFS(r.Dir, os.DirFS("testdata")))
	for _, name := range []string{"huggingface", "lightning"} {
		for _, file := range sources(t, "../../examples/"+name) {
			rig.Must(t, os.MkdirAll(r.Path(name), 0o755))
			r.Write(name+"/"+filepath.Base(file), r.Read(file))
		}
	}
	return r
}

// sources lists an example's scripts and specs, without what a run of it may have left there.
func sources(t *testing.T, dir string) []string {
	t.Helper()
	dir, err := filepath.Abs(dir)
	rig.Must(t, err)
	scripts, _ := filepath.Glob(dir + "/*.py")
	specs, _ := filepath.Glob(dir + "/*.yaml")
	return append(scripts, specs...)
}

func python(r *rig.Rig, args ...string) {
	r.T.Helper()
	cmd := exec.Command("python3", args...)
	cmd.Dir, cmd.Env = r.Dir, r.Env
	out, err := cmd.CombinedOutput()
	if err != nil {
		r.T.Fatalf("%v\n%s", err, out)
	}
	r.T.Logf("%s", out)
}

// finish has one worker train two clients for two rounds.
func finish(r *rig.Rig, spec string) *view.Status {
	r.T.Helper()
	out := r.Expect(0, "submit", spec, "--wait", "--count", "1", "--set", "federate.clients=2", "--set", "federate.rounds=2")
	return r.Status(strings.Fields(out.Stdout)[0])
}

// clientOrder returns the order in which the worker took the clients of each round, as in "01,10".
// It matters because the worker has one optimizer.
func clientOrder(r *rig.Rig, s *view.Status) string {
	rounds := make([]string, s.Round)
	log := r.Read(s.Workers[0].Attempts[0].Log)
	for _, match := range regexp.MustCompile(`round=(\d) client=(\d)`).FindAllStringSubmatch(log, -1) {
		round, _ := strconv.Atoi(match[1])
		rounds[round-1] += match[2]
	}
	return strings.Join(rounds, ",")
}

func TestExportsMatchAPlainAverage(t *testing.T) {
	r := researcher(t, libraries...)
	r.Expect(0, "init", "huggingface")
	finish(r, "job.yaml")
	finish(r, "huggingface/full.yaml")
	lora := clientOrder(r, finish(r, "huggingface/lora.yaml"))
	lightning := clientOrder(r, finish(r, "lightning/classifier.yaml"))
	python(r, "reference.py", "starter", "full=01,01", "lora="+lora, "lightning="+lightning)
}

func TestAdaptersFoldersAndTrainers(t *testing.T) {
	r := researcher(t, libraries...)
	r.Expect(0, "init", "library")
	python(r, "libraries.py")
}

func TestTwoFSDPProcessesMatchTheUnshardedResult(t *testing.T) {
	r := researcher(t, "torch")
	r.Expect(0, "init", "library")
	for _, kind := range []string{"fully_shard", "wrapper"} {
		s := finish(r, r.Write("job.yaml", `
command: [torchrun, --rdzv-backend=c10d, "--rdzv-endpoint=127.0.0.1:0", --local-addr=127.0.0.1, --nproc-per-node=2, sharded.py, `+kind+`]
retries: 0
federate: {rounds: 2}
`))
		r.Expect(0, "export", s.ID, kind+".pt")
	}
	python(r, "sharded.py", "check", "fully_shard.pt", "wrapper.pt")
}
