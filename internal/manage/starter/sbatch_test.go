package starter

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/spec"
)

// load returns the run that a script's spec describes.
func load(t *testing.T, script string) (spec.Spec, []string) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "my job.sbatch"), []byte(script), 0o600); err != nil {
		t.Fatal(err)
	}
	text, notes, err := FromSbatch("my job.sbatch", []byte(script))
	if err != nil {
		t.Fatal(err)
	}
	runs, err := spec.Parse("job.yaml", text, dir, spec.Options{})
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return runs[0], notes
}

const typical = `#!/bin/bash
#SBATCH -J "a name" -p old   # the name
#SBATCH --part=gpu --account proj -qhigh
# Submit this with sbatch.
#SBATCH -t 1:30 --no-requeue
#SBATCH -C "a|b" -x a[1-2] --begin=now+1hour
#SBATCH --nodes=1 -n 1 -c 3 --mem=64G --gres=gpu:a100:4 --chdir=/tmp

module load cuda
#SBATCH --mem=1G
python train.py --name "a: b" \
	--home $HOME
`

func TestAPlainScriptIsConverted(t *testing.T) {
	for _, script := range []string{typical, "\ufeff" + strings.ReplaceAll(typical, "\n", "\r\n"), strings.TrimPrefix(typical, "#!/bin/bash\n")} {
		run, notes := load(t, script)
		same(t, []any{run.Name, notes}, []any{"a name", []string(nil)})
		same(t, run.Groups, []spec.Group{{
			Name: "main", Count: 1, Workdir: "/tmp", OnFailure: "stop", Time: spec.Duration(90 * time.Second),
			Command:   spec.Command{Shell: "# Submit this with sbatch.\n\nmodule load cuda\n#SBATCH --mem=1G\npython train.py --name \"a: b\" \\\n\t--home $HOME\n"},
			Resources: spec.Resources{CPUs: 3, MemoryMiB: 65536, GPUs: 4, GPUType: "a100"},
			Slurm:     spec.SlurmOptions{Partition: "gpu", Account: "proj", QOS: "high", Constraint: "a|b", Exclude: "a[1-2]", Begin: "now+1hour", Placement: "auto"},
		}})
	}
}

func TestResourcesAreConverted(t *testing.T) {
	for options, want := range map[string]spec.Resources{
		"--mem=4000 --gres=gpu":    {CPUs: 1, MemoryMiB: 4000, GPUs: 1},
		"--gres=gpu:2080:2":        {CPUs: 1, GPUs: 2, GPUType: "2080"},
		"--mem-per-cpu=1g -c 4":    {CPUs: 4, MemoryMiB: 4096},
		"--gpus-per-node=v100:2":   {CPUs: 1, GPUs: 2, GPUType: "v100"},
		"--mem=1G -c 2 --mem=2048": {CPUs: 2, MemoryMiB: 2048},
	} {
		run, _ := load(t, "#!/usr/bin/env bash\n#SBATCH "+options+"\nwork")
		same(t, []any{options, run.Groups[0].Resources}, []any{options, want})
	}
}

func TestAnyOtherScriptRunsUnchanged(t *testing.T) {
	reasons := map[string]string{
		"#!/bin/bash -l\nwork":                       "starts with #!/bin/bash -l",
		"#!/bin/sh\nwork":                            "starts with #!/bin/sh",
		"#!/usr/bin/env python3\nprint(1)":           "python3",
		"#!/bin/bash\n#PBS -l nodes=2\nwork":         "#PBS",
		"#!/bin/bash\n#SBATCH hetjob\nwork":          "hetjob",
		"#!/bin/bash\necho caf\xe9":                  "does not fit",
		"#!/bin/bash" + strings.Repeat("\nx", 1<<16): "does not fit",
	}
	for _, option := range strings.Fields(`--array=0-3 --nodes=2 --ntasks=2 --ntasks-per-node=1 --exclusive --requeue --output=x.log -wa1
		--export=NONE --mail-type=END --signal=USR1@60 --dependency=singleton --reservation=x --time=0 --time=1h --mem=0 --begin=12/25
		--cpus-per-task=$N --gpus=2 --gres=gpu:a:1,gpu:b:1 --gres=scratch:10 --chdir=~/x`) {
		reasons["#!/bin/bash\n#SBATCH "+option+"\nwork"] = strings.Replace(option, "-wa1", "-w a1", 1)
	}
	for command, word := range map[string]string{
		"srun work": "srun", "timeout 1h /usr/bin/mpirun work": "mpirun", "cd $SLURM_SUBMIT_DIR": "SLURM_SUBMIT_DIR",
		"work $1": "$1", `work "${@}"`: "${@", "trap save TERM": "trap", "sbatch next.sh": "sbatch",
	} {
		reasons["#!/bin/bash\n"+command] = "uses " + word
	}
	for script, want := range reasons {
		run, notes := load(t, script)
		if got := run.Groups[0].Script; got == nil || string(got.Text) != script || run.Name != "my job" {
			t.Errorf("%.80q: the run %q does not run it unchanged", script, run.Name)
		}
		if len(notes) != 1 || !strings.Contains(notes[0], want) {
			t.Errorf("%.80q: got %q, want one note with %q", script, notes, want)
		}
	}
}

func TestNotAScript(t *testing.T) {
	for script, want := range map[string]string{
		"#!/bin/sh\n#SBATCH -c 1\n":    "no command",
		"srun work":                    "#!/bin/bash",
		"#!/bin/bash\r\nsrun work\r\n": "dos2unix",
		"#!/bin/bash\nwork\x00":        "NUL",
	} {
		if _, _, err := FromSbatch("job.sh", []byte(script)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// FuzzFromSbatch wants every conversion to load, unless it names a folder that is not here.
func FuzzFromSbatch(f *testing.F) {
	f.Add(typical)
	f.Add("#SBATCH -c 3 --mem-per-cpu=1G --gres=gpu:null:1 -J null\n  x  \n\n")
	f.Fuzz(func(t *testing.T, script string) {
		text, notes, err := FromSbatch("job.sbatch", []byte(script))
		if err != nil || len(notes) > 0 {
			return
		}
		if _, err := spec.Parse("job.yaml", text, "/", spec.Options{Set: []string{"workdir=/"}}); err != nil {
			t.Fatalf("%v\n%s", err, text)
		}
	})
}
