package metrics

import (
	"os"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

func TestARunThatCannotBeLookedAtIsListed(t *testing.T) {
	h, err := store.Create(sys.Real(), t.TempDir())
	must(t, err)
	r := add(t, h, "job-1", record.Attempt{})
	// A link to itself makes stat fail, even for root.
	must(t, os.Remove(r.Path("run.json")))
	must(t, os.Symlink("run.json", r.Path("run.json")))
	if runs, err := List(h); err != nil || len(runs) != 1 || !runs[0].Active {
		t.Errorf("got %v, %v", runs, err)
	}
}
