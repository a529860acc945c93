package store

import (
	"testing"

	"github.com/fedsub/fedsub/internal/testing/frozen"
)

func TestStoredRecordsKeepTheirFields(t *testing.T) {
	frozen.Shared[homeFile](t, "home")
	frozen.Shared[lockRecord[struct{}]](t, "lock")
}
