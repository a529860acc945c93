package templates

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestSrunInAWorker(t *testing.T) {
	script := filepath.Join(t.TempDir(), "srun")
	if err := os.WriteFile(script, Srun(), 0o600); err != nil {
		t.Fatal(err)
	}
	for arguments, want := range map[string]string{
		"echo -n ran -n 2": "ran -n 2",
		"-n1 -N 1 -c4 --ntasks=1 --cpu-bind none -u -- echo ran": "ran\n",
		"-n2 echo ran":          "fedsub: srun -n 2: ",
		"--nodes 2 echo ran":    "fedsub: srun --nodes 2: ",
		"-c 2 echo ran":         "fedsub: srun -c 2: ",
		"--gres=gpu:1 echo ran": "fedsub: srun --gres gpu:1: ",
		"--exclusive echo ran":  "fedsub: srun --exclusive: ",
		"-n":                    "fedsub: srun -n : ",
		"-u":                    "fedsub: srun was given no program",
	} {
		cmd := exec.Command("/bin/sh", append([]string{script}, strings.Fields(arguments)...)...)
		cmd.Env = []string{"PATH=/usr/bin:/bin", "SLURM_JOB_ID=7", "FEDSUB_SRUN_JOB=7", "SLURM_CPUS_PER_TASK=4"}
		out, err := cmd.CombinedOutput()
		wantRefusal := strings.HasPrefix(want, "fedsub:")
		if !strings.HasPrefix(string(out), want) || (err != nil) != wantRefusal {
			t.Errorf("srun %s: got %q and %v, want %q", arguments, out, err, want)
		}
	}
}
