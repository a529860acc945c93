package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/store"
)

// listing returns what is known of jobs at one service, or nil if this process cannot ask it.
// awaited is as for Listing.Book.
func (t *tick) listing(ctx context.Context, at service, query backend.Query, awaited time.Time) *listing.Index {
	if at.backend == nil {
		if why := t.Absent[at.kind.Name]; why != "" {
			return listing.NewIndex(listing.Listing{Trouble: why})
		}
		return nil
	}
	if !at.kind.SharesListing() {
		l := listing.Listing{Asked: t.Home.Now()}
		t.ask(ctx, at, &l, query)
		return listing.NewIndex(l)
	}
	if !t.Eager {
		awaited = time.Time{}
	}
	if t.listings[at.name] == nil {
		t.listings[at.name] = listing.NewIndex(t.sharedListing(ctx, at, query, awaited))
		t.listed = append(t.listed, at)
	}
	return t.listings[at.name]
}

func (t *tick) listingCell(at service) store.Cell[listing.Listing] {
	return store.NewCell[listing.Listing](t.Home.System, t.Home.Path("cache", at.name))
}

// sharedListing reads the listing that all processes share, and renews it if that is due and no
// other process is doing so.
func (t *tick) sharedListing(ctx context.Context, at service, query backend.Query, awaited time.Time) listing.Listing {
	cell := t.listingCell(at)
	version, err := readOrMake(cell)
	if errors.Is(err, errNotVisibleYet) {
		return listing.Listing{}
	}
	if err == nil {
		if !version.Value.Book(t.Home.Now(), at.kind.PollInterval(t.Config), awaited) {
			return *version.Value
		}
		version, err = cell.Write(version)
	}
	switch {
	case errors.Is(err, store.ErrConflict):
		return *version.Value // another process has just booked the query
	case err != nil:
		return t.unsharedListing(ctx, at, query, awaited)
	}
	t.renewListing(ctx, at, version.Value, query)
	return *version.Value
}

// errNotVisibleYet means that another host has just made a cell, and that this one is slow to see it.
var errNotVisibleYet = errors.New("the listing does not show yet")

// readOrMake reads a listing's cell, after making it or mending it if need be.
func readOrMake(cell store.Cell[listing.Listing]) (store.Version[listing.Listing], error) {
	version, err := cell.Read()
	if err == nil {
		return version, nil
	}
	if errors.Is(err, store.ErrDamaged) {
		_ = cell.Reset() // the next read tells
		return cell.Read()
	}
	exists := cell.Init() == nil
	version, err = cell.Read()
	if exists && errors.Is(err, fs.ErrNotExist) {
		return version, errNotVisibleYet
	}
	return version, err
}

// unsharedListing is for when a query cannot be booked, as on a full disk. This process then at
// least keeps to the poll interval by itself.
func (t *tick) unsharedListing(ctx context.Context, at service, query backend.Query, awaited time.Time) listing.Listing {
	var l listing.Listing
	if kept, found := t.unshared.Load(at.name); found {
		l = kept.(listing.Listing)
	}
	if l.Book(t.Home.Now(), at.kind.PollInterval(t.Config), awaited) {
		t.renewListing(ctx, at, &l, query)
		t.unshared.Store(at.name, l)
	}
	return l
}

// renewListing makes a query that has been booked in l, and shares the answer.
func (t *tick) renewListing(ctx context.Context, at service, l *listing.Listing, query backend.Query) {
	// The clusters of other runs' jobs are known from the last answer.
	scopes := slices.Clone(query.Scopes)
	for _, job := range l.Jobs {
		scopes = append(scopes, listing.Scope(job.ID))
	}
	slices.Sort(scopes)
	query.Scopes = slices.Compact(scopes)
	t.renewed[at.name] = t.ask(ctx, at, l, query)
	_, _ = t.listingCell(at).Update(func(shared *listing.Listing) error { // or the next query is shared
		if !shared.Began.After(l.Asked) {
			shared.Began, shared.Scopes, shared.Jobs, shared.Trouble = l.Began, l.Scopes, l.Jobs, l.Trouble
		}
		return nil
	})
}

// ask makes one query, and reports whether it was answered. A failure leaves the last good answer in l.
func (t *tick) ask(ctx context.Context, at service, l *listing.Listing, query backend.Query) bool {
	jobs, err := at.backend.List(ctx, query)
	switch {
	case err == nil:
		l.Began, l.Scopes, l.Jobs, l.Trouble = l.Asked, append(slices.Clone(query.Scopes), listing.WithScripts), jobs, ""
	case ctx.Err() == nil: // otherwise this process is leaving, which says nothing about the backend
		l.Trouble = fmt.Sprintf("%s cannot be reached: %v", at.kind.Service, err)
	}
	return err == nil
}
