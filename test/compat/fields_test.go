package compat

import (
	"testing"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/manage/cron"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/testing/frozen"
)

// A record whose type is not exported has the same test in its own package.
func TestStoredRecordsKeepTheirFields(t *testing.T) {
	frozen.InRun[store.Run](t, "run")
	frozen.InRun[record.State](t, "state")
	frozen.InRun[record.Worker](t, "worker")
	frozen.InRun[record.Entry](t, "journal-entry")
	frozen.InRun[round.Update](t, "inbox-update")

	frozen.Shared[money.Ledger](t, "ledger")
	frozen.Shared[listing.Listing](t, "listing")
	frozen.Shared[record.Machine](t, "host")
	frozen.Shared[cron.Record](t, "cron")
	frozen.Shared[cron.Pass](t, "cron-tick")
}
