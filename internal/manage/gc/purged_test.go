package gc

import (
	"os"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
)

func TestTrainedModelsAreNeverTakenForAnUnfinishedSubmit(t *testing.T) {
	home := newHome(t)
	r := addRun(t, home, "a", record.Finished, true)
	must(t, os.Remove(r.Path("run.json")))
	age(t, home.Dir)
	plan, err := Find(t.Context(), home, Options{})
	must(t, err)
	for _, item := range plan.Items {
		if item.Owner == "runs/a" {
			t.Errorf("gc would remove it as %s", item.What)
		}
	}
}
