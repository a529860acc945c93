package setup

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/manage/doctor"
	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/vast/vasttest"
)

// examine runs the doctor and returns a line for each finding, as "check level: detail; fix".
func examine(t *testing.T, r *rig.Rig, code int, flags ...string) string {
	t.Helper()
	report := decode[struct {
		OK       bool
		Findings []doctor.Finding
	}](t, r.Expect(code, append([]string{"doctor", "--json"}, flags...)...).Stdout)
	var lines strings.Builder
	for _, f := range report.Findings {
		if (f.Fix == "") != (f.Level == doctor.OK) || report.OK != (code == 0) {
			t.Errorf("ok is %v, with %+v", report.OK, f)
		}
		fmt.Fprintf(&lines, "%s %s: %s; %s\n", f.Check, f.Level, f.Detail, f.Fix)
	}
	return lines.String()
}

func noRunsLeft(t *testing.T, r *rig.Rig) {
	t.Helper()
	if left, _ := filepath.Glob(r.Home + "/runs/doctor*"); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestDoctorOnALaptop(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	rig.Mentions(t, examine(t, r, 0), "config ok", "slurm note", "state ok", "space ", "cron note", "vast note")
	if entries, _ := os.ReadDir(r.Root); len(entries) != 2 {
		t.Errorf("the doctor left something: %v", entries)
	}
	rig.Mentions(t, examine(t, r, 1, "--submit"), "job broken", "sbatch is not on PATH")
	rig.Mentions(t, examine(t, r, 1, "--host", "nowhere"), "host broken: nowhere: there is no such host")
	rig.Mentions(t, examine(t, with(r, "FEDSUB_HOME="+r.Write("file", "")+"/state"), 1), "state broken", "FEDSUB_HOME")
	r.Configure("stop_grase: 1s\n")
	rig.Mentions(t, examine(t, r, 1), "config broken", "stop_grace")
}

func TestDoctorKnowsThatItSubmits(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	here := []string{"--submit", "--set", "backend=local"}
	rig.Mentions(t, examine(t, r, 0, here...), "job ok", "`fedsub doctor --submit` again with --set slurm.exclude=")

	shadow(r, "sbatch", "echo slurm 20.11.9")
	shadow(r, "squeue", "echo 'JOBID|STATE|'")
	shadow(r, "scontrol", "true")
	rig.Mentions(t, examine(t, r, 0), "22.05 and later; `fedsub doctor --submit` shows")
	report := examine(t, r, 0, here...)
	rig.Mentions(t, report, "22.05 and later; the job below shows")
	if before, _, _ := strings.Cut(report, "job ok"); strings.Contains(before, "--submit") {
		t.Errorf("it advises what it is doing:\n%s", report)
	}
}

func TestDoctorAndVast(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "ssh", "ssh-keygen")
	r := rig.New(t)
	server := serveVast(r, vasttest.Config{Credit: 12.5})
	rig.Mentions(t, examine(t, r, 0), "vast note")
	rig.Mentions(t, examine(t, with(r, "VAST_API_KEY=wrong"), 1), "vast broken", "new key")
	r.Write("../.config/vastai/vast_api_key", server.Key)
	report := examine(t, r, 0)
	rig.Mentions(t, report, "vast ok: $12.50", "chmod 600")
	if strings.Contains(report, server.Key) {
		t.Error("the key is in the report")
	}
	rig.Mentions(t, examine(t, with(r, "PATH="+r.Dir), 1), "ssh broken")
}

func TestDoctorOnTheCluster(t *testing.T) {
	slow(t)
	testenv.Need(t, "bindfs")
	l := lab.Start(t)
	r := rig.OnLab(t, l, lab.User(t, 0))
	rig.Mentions(t, examine(t, r, 0), "slurm ok: Slurm 2", "2 of 2 partitions", "binary ok", "state warning", "locks note")
	on := func(node string) []string { return []string{"--submit", "--set", "slurm.nodelist=" + node} }
	rig.Mentions(t, examine(t, r, 0, on("a1")...), "job ok: a1 sees", "locks ok: flock excludes between")

	mount := func(node string, args ...string) {
		if out, err := l.On(node, args...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	mount("a2", "bindfs", r.Home, r.Home)
	rig.Mentions(t, examine(t, r, 0, on("a2")...), "job ok: a2 sees", "locks note: flock does not exclude")

	// The shorter time is up before the job is submitted.
	for _, timeout := range []string{"1s", "1ms"} {
		rig.Mentions(t, examine(t, r, 1, "--submit", "--timeout", timeout, "--set", "slurm.begin=now+1hour"), "job broken", "--timeout")
	}
	if queue := l.Run(t, "squeue", "-h"); queue != "" {
		t.Errorf("left in the queue: %s", queue)
	}
	rig.Mentions(t, examine(t, r, 1, "--submit", "--set", "slurm.partition=absent"), "job broken", "absent")
	noRunsLeft(t, r)

	mount("v1", "mount", "-t", "tmpfs", "none", r.Home)
	rig.Mentions(t, examine(t, r, 1, on("v1")...), "job broken", "set FEDSUB_HOME to a shared folder")

	team := l.TempDir(t)
	r.Configure(rig.Quick + "lock_dir: " + team + "\n")
	mount("c1", "mount", "-t", "tmpfs", "none", team)
	rig.Mentions(t, examine(t, r, 1, on("c1")...), "lock_dir broken: c1 does not see it")

	r.Configure("defaults: {slurm: {partition: absent}}\n")
	rig.Mentions(t, examine(t, r, 0), `slurm warning: the configuration's default partition "absent"`)
	rig.Mentions(t, examine(t, with(r, "SLURM_CONF="+r.Write("bad.conf", "Nonsense=1\n")), 1), "slurm broken")
}

func TestDoctorOnHosts(t *testing.T) {
	slow(t)
	r := rig.New(t)
	r.Expect(1, "doctor", "--host", "none") // makes the home, so that it can be hidden
	foreign := r.Write("foreign/uname", "#!/bin/sh\necho Linux riscv64\n")
	broken := r.Write("bare/python3", "#!/bin/sh\nexit 127\n")
	boxes := []*box.Box{
		box.Start(t, box.Options{Name: "good", GPUs: 1, Hide: []string{r.Home}}),
		box.Start(t, box.Options{Name: "bare", Hide: []string{r.Home}, Bashrc: "PATH=" + filepath.Dir(broken) + ":$PATH"}),
		box.Start(t, box.Options{Name: "foreign", Bashrc: "PATH=" + filepath.Dir(foreign) + ":$PATH"}),
		box.Start(t, box.Options{Name: "off"}),
	}
	config := ""
	for _, b := range boxes {
		config += r.Read(b.Config)
	}
	boxes[3].Stop()
	r.Configure(rig.Quick + "hosts: [good, bare, foreign, \"off\"]\nssh_options: [-F, " + r.Write("ssh_config", config) + "]\n")

	rig.Mentions(t, examine(t, r, 0, "--host", "good", "--host", "bare"),
		"host ok: good (Linux", "python ok: good has Python 3", "gpu ok: good has NVIDIA GeForce RTX 4090",
		"host ok: bare", "python warning: bare has no python3", "gpu warning: bare has no GPU that nvidia-smi shows")
	rig.Mentions(t, examine(t, r, 1, "--host", "off"), "host broken: off: unreachable", "ssh off true")
	report := examine(t, r, 1, "--host", "foreign", "--timeout", "2m")
	rig.Mentions(t, report, "host broken: foreign", "linux/riscv64", "binaries")
	if strings.Contains(report, "in time") {
		t.Errorf("it waited for the time-out:\n%s", report)
	}
	noRunsLeft(t, r)
}
