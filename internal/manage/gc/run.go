package gc

import (
	"errors"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// ErrResumed means that a run was left alone because it has been resumed since it was looked at.
var ErrResumed = errors.New("it has just been resumed")

const tooLately = "it ended too lately for --older-than"

func (f *finder) findInWholeRun(r *store.Run, s *record.State) error {
	if why := f.whyLeftAlone(s); why != "" {
		expectedToGo := f.named() || f.Depth == All && f.OlderThan == 0
		if expectedToGo {
			f.remark("%s is left alone: %s", r.ID, why)
		}
		return nil
	}
	if f.Depth == All {
		f.addAll(r, s)
		return nil
	}
	return f.addPart(r, s)
}

func (f *finder) whyLeftAlone(s *record.State) string {
	switch {
	case !s.Phase.Ended():
		return "it has not ended; `fedsub cancel` stops it"
	case !s.Clean:
		return "its jobs are not all confirmed gone; try again when `fedsub wait` returns"
	case f.endedTooLately(s):
		return tooLately
	case f.Depth == All && slices.ContainsFunc(s.Notices, func(n *record.Notice) bool { return !n.Done }):
		return "its notices are still being sent"
	}
	return ""
}

func (f *finder) endedTooLately(s *record.State) bool {
	return f.OlderThan > 0 && f.now.Sub(s.Ended) < f.OlderThan
}

// checkSameLife fails unless a run is still in the life that had ended.
func checkSameLife(before, now *record.State) error {
	if now.Life != before.Life || !now.Clean {
		return ErrResumed
	}
	return nil
}

func checkNotResumed(r *store.Run, before *record.State) error {
	v, err := r.State().Read()
	if err != nil {
		return err
	}
	return checkSameLife(before, v.Value)
}

func (f *finder) addAll(r *store.Run, s *record.State) {
	f.Items = append(f.Items, Item{Owner: r.ID, What: "the whole run", Size: size(folders(r)...), Free: func() error {
		return Remove(f.ctx, r, s)
	}})
}

func folders(r *store.Run) []string {
	if r.Config.Storage == "" {
		return []string{r.Path()}
	}
	return []string{r.Path(), r.Data()}
}

// part is what goes of a run that stays.
type part struct {
	// kept are the models that the state goes on naming.
	kept        []*record.Model
	paths       []string
	what, loses []string
	// inbox and states mean that the open inbox and the FEDSUB_STATE folders are among the paths.
	inbox, states bool
}

func (p *part) add(what string, paths ...string) {
	p.what = append(p.what, what)
	p.paths = append(p.paths, paths...)
}

func (f *finder) addPart(r *store.Run, s *record.State) error {
	p := &part{}
	if s.Rounds != nil {
		if err := f.chooseFromRounds(p, r, s); err != nil {
			return err
		}
	}
	p.states = f.Depth == Models && size(r.Data("state")).Bytes > 0
	if p.states {
		p.add("FEDSUB_STATE", r.Data("state"))
		if s.Rounds == nil && s.Phase != record.Finished {
			p.loses = append(p.loses, "a resume would start without its checkpoints")
		}
	}
	if len(p.paths) > 0 {
		f.Items = append(f.Items, Item{
			Owner: r.ID, What: strings.Join(p.what, ", "), Loss: strings.Join(p.loses, "; "), Size: size(p.paths...),
			Free: func() error { return p.free(r, s) },
		})
	}
	// This comes second, since a pack needs room before it frees any.
	return f.addPack(r, s, p.states)
}

func (p *part) free(r *store.Run, before *record.State) error {
	if err := checkNotResumed(r, before); err != nil {
		return err
	}
	if p.states {
		if err := r.Home.FS.Remove(r.Data("state")); err != nil {
			return err
		}
	}
	if before.Rounds == nil {
		return nil
	}
	return p.freeRounds(r, before)
}
