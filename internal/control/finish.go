package control

import (
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/store"
)

// finish cleans up after a run that has ended, delivers its notices, and takes it off the index.
func (p *pass) finish(v *view, lives []int) error {
	r, s := v.run, v.state
	if !s.Clean && v.quiet() {
		if err := p.sweepUp(r, s); err != nil {
			return err
		}
		life := s.Life
		var err error
		s, err = r.Change(func(s *record.State) error {
			if s.Life == life {
				s.Clean, s.Troubles, s.Holds = true, nil, nil
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	undelivered := slices.ContainsFunc(s.Notices, func(n *record.Notice) bool { return !n.Done })
	if undelivered && p.Notify != nil && slices.ContainsFunc(s.Notices, func(n *record.Notice) bool { return !n.Done && !v.now.Before(n.Next) }) {
		p.Notify(r)
	}
	if s.Clean && !undelivered && !slices.Contains(lives, s.Life) {
		lives = append(lives, s.Life)
	}
	for _, life := range lives {
		if life < s.Life || life == s.Life && s.Clean && !undelivered {
			if err := errors.Join(r.State().Trim(), p.Home.Retire(r.ID, life)); err != nil {
				return err
			}
		}
	}
	return nil
}

// sweepUp removes the passing files that killed processes left behind.
func (p *pass) sweepUp(r *store.Run, s *record.State) error {
	if s.Rounds != nil {
		if err := round.Seal(r); err != nil {
			return err
		}
	}
	for _, id := range r.Workers() {
		if err := r.Worker(id).Trim(); err != nil {
			return err
		}
	}
	var leftovers []string
	cached, _ := p.Home.FS.List(p.Home.Path("cache")) // or the next run's end sees to it
	for _, name := range store.Abandoned(cached) {
		leftovers = append(leftovers, p.Home.Path("cache", name))
	}
	dirs := []string{r.Data("work"), r.Path(), r.Path("jobs")}
	if s.Rounds != nil {
		dirs = append(dirs, r.Models(s.Rounds.Inbox))
	}
	for _, dir := range dirs {
		names, err := p.Home.FS.List(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, name := range names {
			if dir == dirs[0] || strings.HasSuffix(name, ".tmp") {
				leftovers = append(leftovers, dir+"/"+name)
			}
		}
	}
	// What was listed while the run had still ended cannot belong to a resumed life.
	if now, err := r.State().Read(); err != nil || now.Value.Life != s.Life {
		return err
	}
	for _, path := range leftovers {
		if err := p.Home.FS.Remove(path); err != nil {
			return err
		}
	}
	return nil
}
