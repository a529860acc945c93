package gc

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

func TestOnlyAbandonedCodeSnapshotsAreFreed(t *testing.T) {
	home := &store.Home{System: sys.Real(), Dir: t.TempDir()}
	for _, name := range []string{
		"code/cut-short/tree/train.py",
		"code/used/tree/train.py", "code/used/runs/live", "runs/live/run.json",
		// The state folder may be one in which the user has a folder of that name too.
		"code/own-project/main.py", "code/own-file",
	} {
		if err := errors.Join(os.MkdirAll(filepath.Dir(home.Path(name)), 0o700), os.WriteFile(home.Path(name), nil, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	for age, want := range map[time.Duration][]string{0: nil, 2 * fresh: {"code/cut-short"}} {
		f := &finder{home: home, now: time.Now().Add(age)}
		err := f.findUnusedCodeSnapshots()
		var got []string
		for _, item := range f.Items {
			got = append(got, item.Owner)
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("after %v: got %q and %v, want %q", age, got, err, want)
		}
	}
}
