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
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// extraQueries is how many queries beyond the regular one may be made in a poll interval, by all
// of a user's processes together, to settle an unclear request or confirm an end.
const extraQueries = 8

// listing is the last good answer of a backend. For Slurm and vast it is kept in a cell, where
// every process shares it and takes turns to renew it.
type snapshotListing struct {
	Began  time.Time      `json:"began,omitzero"`
	Scopes []string       `json:"scopes,omitempty"`
	Jobs   []listing.Seen `json:"jobs,omitempty"`
	// Asked is when the last query began, and Trouble how that one failed.
	Asked   time.Time `json:"asked,omitzero"`
	Trouble string    `json:"trouble,omitempty"`
	// Earned is the time by which the extra queries so far will have been made up for.
	Earned time.Time `json:"earned,omitzero"`
	// Sought is when the last request went unanswered. Its job may yet appear, when its run is long over.
	Sought time.Time `json:"sought,omitzero"`

	byName  map[string][]*listing.Seen
	renewed bool // by this process
}

func (l *snapshotListing) named(name string) []*listing.Seen {
	if l.byName == nil {
		l.byName = map[string][]*listing.Seen{}
		for i := range l.Jobs {
			l.byName[l.Jobs[i].Name] = append(l.byName[l.Jobs[i].Name], &l.Jobs[i])
		}
	}
	return l.byName[name]
}

// due decides whether to ask again now, and if so books the query. awaited is when something
// happened that a listing should soon show, or zero.
func (l *snapshotListing) due(now time.Time, poll time.Duration, awaited time.Time) bool {
	age, waited := now.Sub(l.Asked), now.Sub(awaited)
	extra := !awaited.IsZero() && waited >= 300*time.Millisecond && age >= 500*time.Millisecond &&
		(l.Asked.Before(awaited) || waited < poll && age >= waited/2) && l.Earned.Sub(now) < poll
	switch {
	case age >= poll || age < -poll:
	case extra:
		l.Earned = latest(l.Earned, now).Add(poll / extraQueries)
	default:
		return false
	}
	l.Asked = now
	return true
}

// survey returns what is known of a run's jobs on one backend, or nil if this process cannot ask.
func (p *pass) survey(ctx context.Context, name string, q backend.Query, awaited time.Time) *snapshotListing {
	b := p.Backends[name]
	if b == nil {
		if why := p.Absent[name]; why != "" {
			return &snapshotListing{Trouble: why}
		}
		return nil
	}
	poll := map[string]spec.Duration{spec.Slurm: p.Config.Slurm.PollInterval, spec.Vast: p.Config.Vast.PollInterval}[name].D()
	if poll == 0 {
		l := &snapshotListing{Asked: p.Home.Now()}
		p.ask(ctx, name, l, q)
		return l
	}
	if !p.Eager {
		awaited = time.Time{}
	}
	if l := p.listings[name]; l != nil {
		return l
	}
	p.listings[name] = p.share(ctx, name, q, poll, awaited)
	return p.listings[name]
}

func (p *pass) listingCell(name string) store.Cell[snapshotListing] {
	if name == spec.Vast {
		name = store.MarketFile(name, p.MarketURL)
	}
	return store.NewCell[snapshotListing](p.Home.System, p.Home.Path("cache", name))
}

// share reads the shared listing, and renews it if that is due and no other process is doing so.
func (p *pass) share(ctx context.Context, name string, q backend.Query, poll time.Duration, awaited time.Time) *snapshotListing {
	cell := p.listingCell(name)
	v, err := cell.Read()
	exists := false
	if errors.Is(err, store.ErrDamaged) {
		_ = cell.Reset()
	} else if err != nil {
		exists = cell.Init() == nil
	}
	if err != nil {
		v, err = cell.Read()
	}
	if exists && errors.Is(err, fs.ErrNotExist) {
		return &snapshotListing{} // another host has just made it and asked, which this one is slow to see
	}
	if err == nil {
		if !v.Value.due(p.Home.Now(), poll, awaited) {
			return v.Value
		}
		v, err = cell.Write(v)
		if errors.Is(err, store.ErrConflict) {
			return v.Value
		}
	}
	l := v.Value
	if err != nil {
		// With no room to book the query, this process at least keeps to the interval by itself.
		l = &snapshotListing{}
		if kept, ok := p.unshared.Load(name); ok {
			*l = kept.(snapshotListing)
			l.renewed = false
		}
		if !l.due(p.Home.Now(), poll, awaited) {
			return l
		}
		defer func() { p.unshared.Store(name, *l) }()
	}
	// The clusters of other runs' jobs are known from the last answer.
	scopes := slices.Clone(q.Scopes)
	for _, job := range l.Jobs {
		scopes = append(scopes, listing.Scope(job.ID))
	}
	slices.Sort(scopes)
	q.Scopes = slices.Compact(scopes)
	p.ask(ctx, name, l, q)
	_, _ = cell.Update(func(shared *snapshotListing) error {
		if !shared.Began.After(l.Asked) {
			shared.Began, shared.Scopes, shared.Jobs, shared.Trouble = l.Began, l.Scopes, l.Jobs, l.Trouble
		}
		return nil
	})
	return l
}

// ask makes one query. A failure leaves the last good answer in place.
func (p *pass) ask(ctx context.Context, name string, l *snapshotListing, q backend.Query) {
	jobs, err := p.Backends[name].List(ctx, q)
	if err != nil && ctx.Err() != nil {
		return // this process is leaving, which says nothing about the backend
	} else if err != nil {
		l.Trouble = fmt.Sprintf("%s cannot be reached: %v", subjects[name], err)
		return
	}
	l.Began, l.Scopes, l.Jobs, l.Trouble, l.byName, l.renewed = l.Asked, q.Scopes, jobs, "", nil, true
}
