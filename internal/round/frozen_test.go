package round

import (
	"testing"

	"github.com/fedsub/fedsub/internal/testing/frozen"
)

func TestStoredRecordsKeepTheirFields(t *testing.T) {
	frozen.InRun[take](t, "inbox-take")
	frozen.InRun[lockFile](t, "inbox-closer")
}
