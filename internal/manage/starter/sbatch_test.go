package starter

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func convert(t *testing.T, script string) ([]spec.Spec, []string) {
	t.Helper()
	text, notes, err := FromSbatch("job.sbatch", []byte(script))
	if err != nil {
		t.Fatal(err)
	}
	runs, err := spec.Parse("job.yaml", text, "/", spec.Options{})
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return runs, notes
}

const typical = `#!/bin/bash -e
#SBATCH -J "my job" -p old   # the name
#SBATCH --part=gpu --account proj -qhigh
#SBATCH -t 1:30
#SBATCH -C "a|b" -x a[1-2] --begin=now+1hour
#SBATCH --nodes=2 --ntasks-per-node=4 -c 3 --mem=64G --gres=gpu:a100:4,scratch:10
#SBATCH --output=%j.log
#SBATCH --export=ALL,LR=010 --chdir=/tmp
#SBATCH --reservation=x --exclusive --comment='it'\''s #1'

module load cuda
#SBATCH --mem=1G
srun python train.py --name "a: b" \
	--rank $SLURM_PROCID
`

func TestTypicalScript(t *testing.T) {
	for _, script := range []string{typical, "\ufeff" + strings.ReplaceAll(typical, "\n", "\r\n")} {
		runs, notes := convert(t, script)
		same(t, runs[0].Name, "my job")
		same(t, runs[0].Groups, []spec.Group{{
			Name: "main", Count: 8, Gang: "tasks", Workdir: "/tmp", OnFailure: "stop", Time: spec.Duration(90 * time.Second),
			Command:   spec.Command{Shell: "set -e\nmodule load cuda\n#SBATCH --mem=1G\npython train.py --name \"a: b\" \\\n\t--rank $SLURM_PROCID\n"},
			Setup:     "export SLURM_PROCID=$FEDSUB_RANK\n",
			Env:       map[string]string{"LR": "010"},
			Resources: spec.Resources{CPUs: 3, MemoryMiB: 16384, GPUs: 1, GPUType: "a100"},
			Slurm: spec.SlurmOptions{Partition: "gpu", Account: "proj", QOS: "high", Constraint: "a|b", Exclude: "a[1-2]", Begin: "now+1hour",
				Placement: "auto", Options: []string{"--reservation=x", "--exclusive", "--comment=it's #1", "--gres=scratch:10"}},
		}})
		for i, want := range []string{"srun is gone", "8 tasks are a gang", "job.sbatch:7: --output=%j.log is left out", "job.sbatch:12: #SBATCH --mem=1G is not converted"} {
			if len(notes) != 4 || !strings.Contains(notes[i], want) {
				t.Fatalf("want %q as note %d of 4: %q", want, i, notes)
			}
		}
	}
}

func TestResourcesBecomeAWorkers(t *testing.T) {
	type shape struct {
		Count, CPUs, MiB int
		GPUs             float64
		Type             string
	}
	for script, want := range map[string]shape{
		"--mem=4000 --gres=gpu\nx":                         {1, 1, 4000, 1, ""},
		"--gres=gpu:v100\nx":                               {1, 1, 0, 1, "v100"},
		"--gres=gpu:2080:2\nx":                             {1, 1, 0, 2, "2080"},
		"-n 4 -c 2 --mem-per-cpu=1G -G a100:2\nx":          {1, 8, 8192, 2, "a100"},
		"-n 4 -c 2 --mem-per-cpu=1G -G 4\nsrun x":          {4, 2, 2048, 1, ""},
		"-n 4 --gpus-per-node=1 --mem=2g\nsrun -u x":       {4, 1, 512, 0.25, ""},
		"-N 2 --gpus-per-node=8\nsrun torchrun x":          {2, 1, 0, 8, ""},
		"-N 2 -n 6 --gpus-per-task=2\nsrun --mpi pmix x":   {6, 1, 0, 2, ""},
		"-G 2 --cpus-per-gpu=4 --mem-per-gpu=1536M\nx":     {1, 8, 3072, 2, ""},
		"-N 2 --ntasks-per-node=4 --gpus-per-task=1\nx":    {1, 4, 0, 4, ""},
		"-n 4\nsrun a\nsrun b":                             {1, 4, 0, 0, ""},
		"-n 4\nsrun $OPTIONS x":                            {1, 4, 0, 0, ""},
		"--array=0-9 --gpus=1\nsrun x $SLURM_ARRAY_JOB_ID": {10, 1, 0, 1, ""},
	} {
		runs, _ := convert(t, "#!/bin/sh\n#SBATCH "+script)
		g := runs[0].Groups[0]
		if got := (shape{g.Count, g.Resources.CPUs, g.Resources.MemoryMiB, g.Resources.GPUs, g.Resources.GPUType}); got != want {
			t.Errorf("%q: got %+v, want %+v", script, got, want)
		}
	}
}

func TestArrayWorkersSeeTheirIndexes(t *testing.T) {
	testenv.Need(t, "sh", "cut")
	for array, want := range map[string]string{"0-2": "0 1 2", "1-7:3%2": "1 4 7", "9,1-2,5": "1 2 5 9", "7": "7"} {
		runs, _ := convert(t, "#SBATCH -a "+array+"\necho $SLURM_ARRAY_TASK_ID")
		g, got := runs[0].Groups[0], ""
		for rank := range g.Count {
			out, err := exec.Command("sh", "-c", "FEDSUB_RANK="+string(rune('0'+rank))+"\n"+g.Setup+g.Command.Shell).Output()
			if err != nil {
				t.Fatal(err)
			}
			got += string(out)
		}
		same(t, []any{strings.Fields(got), g.OnFailure}, []any{strings.Fields(want), "continue"})
	}
	runs, _ := convert(t, "#SBATCH -a 3,5 -n 2\nsrun x")
	same(t, []any{len(runs), runs[1].Groups[0].Count, runs[1].Sweep}, []any{2, 2, map[string]string{"SLURM_ARRAY_TASK_ID": "5"}})
}

func TestWhatDoesNotCarryOverIsNoted(t *testing.T) {
	for script, want := range map[string]string{
		"#SBATCH --requeue\nx":                "set retries instead",
		"#SBATCH --begin=12/25\nx":            "year-month-day",
		"#SBATCH --time=1h\nx":                "not a Slurm time limit",
		"#SBATCH --time=0\nx":                 "the partition's default",
		"#SBATCH --mem=0\nx":                  "set resources.memory",
		"#SBATCH -c $N\nx":                    "want a number",
		"#SBATCH -N 2\nx":                     "one of the 2 nodes",
		"#SBATCH -w a1\nx":                    "may be used",
		"#SBATCH --export=NONE\nx":            "does not narrow",
		"#SBATCH --mail-type=END\nx":          "notify",
		"#SBATCH --array=5-1\nx":              "malformed",
		"#SBATCH --array=1-9%2\nx":            "2 at a time",
		"#SBATCH --gres=gpu:a:1,gpu:b:1\nx":   "one type",
		"#SBATCH hetjob\n#SBATCH -c 2\nx":     "heterogeneous",
		"  #SBATCH -c 2\nx":                   "sbatch ignores it too",
		"#PBS -l nodes=2\nx":                  "#PBS",
		"#!/bin/bash -l\nx":                   "option -l",
		"#!/usr/bin/env python3\nprint(1)":    "runs the file itself",
		"timeout 1h mpirun x":                 "starts tasks itself with mpirun",
		"for i in 1 2; do srun x & done":      "starts tasks itself with srun",
		"srun -n 2 x":                         "(-n 2)",
		"x $1":                                "arguments",
		"cd $SLURM_TMPDIR; x ${SLURM_JOB_ID}": "SLURM_JOB_ID, SLURM_TMPDIR",
		"if x":                                "could not be parsed",
	} {
		if _, notes := convert(t, script); len(notes) != 1 || !strings.Contains(notes[0], want) {
			t.Errorf("%q: got %q, want one note with %q", script, notes, want)
		}
	}
	_, notes := convert(t, "#!/usr/bin/env bash\n#SBATCH -c 2 --no-requeue\nf() { echo $1 srun; }\ncd $SLURM_SUBMIT_DIR; f")
	same(t, notes, []string(nil))
}

func TestDirectivesReadAsSbatchReadsThem(t *testing.T) {
	cluster := lab.Start(t)
	path := cluster.TempDir(t) + "/job.sbatch"
	for _, options := range []string{
		`-J "a b" # c`, `-Ja#b`, `--job-name='it'\''s #1'`, `--job-name "a \"b\" $HOME"`, `-J 'a\b'`, `-J a\#b`,
		"-J a\n\n# c\n#SBATCH --job=b", "-J a\n #SBATCH -J b", "-J a\ntrue\n#SBATCH -J b",
	} {
		script := "#!/bin/sh\n#SBATCH " + options + "\ntrue\n"
		if err := os.WriteFile(path, []byte(script), 0o600); err != nil {
			t.Fatal(err)
		}
		id := cluster.Run(t, "sbatch", "--parsable", "--hold", path)
		runs, _ := convert(t, script)
		same(t, runs[0].Name, cluster.Run(t, "squeue", "-h", "-j", id, "-o", "%j"))
	}
}

func TestNotAScript(t *testing.T) {
	for script, want := range map[string]string{
		"#!/bin/sh\n#SBATCH -c 1\n":  "no command",
		"echo caf\xe9":               "UTF-8",
		strings.Repeat("x\n", 1<<16): "limit of 120 KiB",
	} {
		if _, _, err := FromSbatch("job.sh", []byte(script)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// FuzzFromSbatch wants every spec that comes out to load, unless it names a folder that is not here.
func FuzzFromSbatch(f *testing.F) {
	f.Add(typical)
	f.Add("#!/usr/bin/env -S python3 -u\n#SBATCH -a 1,3-9:2 -G 2 --mem-per-cpu=1G --export=A=,B=null\nx")
	f.Add("#SBATCH -a 1-2 -n 3 --gpus-per-task=a:1\n  srun -l -- x  \n\n")
	f.Fuzz(func(t *testing.T, script string) {
		text, _, err := FromSbatch("job.sbatch", []byte(script))
		if err != nil {
			return
		}
		if _, err := spec.Parse("job.yaml", text, "/", spec.Options{Set: []string{"workdir=/"}}); err != nil {
			t.Fatalf("%v\n%s", err, text)
		}
	})
}
