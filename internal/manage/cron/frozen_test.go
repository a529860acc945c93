package cron

import (
	"testing"

	"github.com/fedsub/fedsub/internal/testing/frozen"
)

func TestStoredRecordsKeepTheirFields(t *testing.T) {
	frozen.Shared[currentJob](t, "cron-job")
}
