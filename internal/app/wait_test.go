package app

import (
	"io/fs"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// listingFS gives one answer to every listing.
type listingFS struct {
	sys.FS
	names []string
	err   error
}

func (f listingFS) List(string) ([]string, error) { return f.names, f.err }

func TestWaitGivesUpOnlyOnARunThatIsDamagedOrRemoved(t *testing.T) {
	for name, c := range map[string]struct {
		read   error
		folder listingFS
		want   bool
	}{
		"damaged":                       {store.ErrDamaged, listingFS{names: []string{"run.json"}}, true},
		"removed":                       {fs.ErrNotExist, listingFS{err: fs.ErrNotExist}, true},
		"a stale cache":                 {syscall.ESTALE, listingFS{names: []string{"run.json"}}, false},
		"a stale cache, then an outage": {syscall.ESTALE, listingFS{err: syscall.EIO}, false},
		"an outage":                     {syscall.EIO, listingFS{err: syscall.EIO}, false},
	} {
		r := &store.Run{Run: record.Run{ID: "job-1"}, Home: &store.Home{System: sys.System{FS: c.folder}}}
		if got := isLasting(r, c.read); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
