package ray

import (
	"testing"

	"github.com/fedsub/fedsub/internal/manage/upkeep"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

func TestUpkeepLeavesStopNotesAlone(t *testing.T) {
	home, err := store.Create(sys.Real(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	if err := (Backend{Home: home}).stopNotes().add("job"); err != nil {
		t.Fatal(err)
	}
	if mended, err := upkeep.MendHints(home, ""); len(mended) > 0 || err != nil {
		t.Errorf("it took %v for damaged: %v", mended, err)
	}
}
