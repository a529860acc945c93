package models

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

const countingWorker = `
import fedsub, numpy
model = {"layer.w": numpy.zeros(2, "float32")}
for task in fedsub.rounds(model):
    turns = (task.saved or 0) + 1
    for _ in task.batches([0]):
        model["layer.w"] += turns
    task.submit(samples=1, metrics={"turns": turns}, state=turns)
`

const countingNotebook = `
import fedsub, numpy, sys
assert sys.version_info[:2] == (3, 8)
run = fedsub.submit({"count": 2, "command": [sys.executable, "train.py"], "retries": 0, "federate": {"rounds": 3}})
run.wait(quiet=True)
run.export("model.npz")
print([int(row["turns"]) for row in run.history() if row["round"]], numpy.load("model.npz")["layer.w"])
`

// Clusters keep old Pythons, and the linters do not know which functions those lack.
func TestPython38TrainsAndReadsARun(t *testing.T) {
	testenv.Need(t, "python3.8")
	t.Parallel()
	r := rig.New(t)
	r.Expect(0, "init", "library")
	r.Write("train.py", countingWorker)
	notebook := exec.Command("python3.8", "-c", countingNotebook)
	notebook.Dir, notebook.Env = r.Dir, r.Env
	var remarks strings.Builder
	notebook.Stderr = &remarks
	out, err := notebook.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, &remarks)
	}
	rig.Equal(t, "the turns and the model", "[1, 2, 3] [6. 6.]\n", string(out))
}
