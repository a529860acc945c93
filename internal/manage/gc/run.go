package gc

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/round/closing"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// ErrResumed means that a run was left alone because it has been resumed since it was looked at.
var ErrResumed = errors.New("it has just been resumed")

func (f *finder) run(r *store.Run) error {
	v, err := r.State().Read()
	if err != nil {
		return err
	}
	s, why := v.Value, ""
	switch {
	case !s.Phase.Ended():
		why = "it has not ended; `fedsub cancel` stops it"
	case !s.Clean:
		why = "its jobs are not all confirmed gone; try again when `fedsub wait` returns"
	case f.OlderThan > 0 && f.now.Sub(s.Ended) < f.OlderThan:
		why = "it ended too lately for --older-than"
	case f.Depth == All && slices.ContainsFunc(s.Notices, func(n *record.Notice) bool { return !n.Done }):
		why = "its notices are still being sent"
	case f.Depth == All:
		f.whole(r, s)
	default:
		f.part(r, s)
	}
	if why != "" && (len(f.Runs) > 0 || f.Depth == All && f.OlderThan == 0) {
		f.remark("%s is left alone: %s", r.ID, why)
	}
	return nil
}

// same fails unless a run is still in the life that had ended.
func same(before, now *record.State) error {
	if now.Life != before.Life || !now.Clean {
		return ErrResumed
	}
	return nil
}

func unchanged(r *store.Run, before *record.State) error {
	v, err := r.State().Read()
	if err != nil {
		return err
	}
	return same(before, v.Value)
}

func (f *finder) whole(r *store.Run, s *record.State) {
	bytes, _ := measure(folders(r)...)
	f.Items = append(f.Items, Item{Owner: r.ID, What: "the whole run", Bytes: bytes, Free: func() error {
		if err := unchanged(r, s); err != nil {
			return err
		}
		return errors.Join(r.Remove(), r.Home.Retire(r.ID, s.Life))
	}})
}

func folders(r *store.Run) []string {
	if r.Config.Storage == "" {
		return []string{r.Path()}
	}
	return []string{r.Path(), r.Data()}
}

// cut is what goes of a run that stays.
type cut struct {
	// kept are the models that the state goes on naming.
	kept        []*record.Model
	paths       []string
	what, loses []string
	inbox       bool
}

func (f *finder) part(r *store.Run, s *record.State) {
	var c cut
	if s.Rounds != nil {
		c = f.rounds(r, s)
	}
	states := ""
	if bytes, _ := measure(r.Data("state")); f.Depth == Models && bytes > 0 {
		states = r.Data("state")
		c.paths, c.what = append(c.paths, states), append(c.what, "FEDSUB_STATE")
		if s.Rounds == nil && s.Phase != record.Finished {
			c.loses = append(c.loses, "a resume would start without its checkpoints")
		}
	}
	if len(c.paths) == 0 {
		return
	}
	bytes, _ := measure(c.paths...)
	f.Items = append(f.Items, Item{Owner: r.ID, What: strings.Join(c.what, ", "), Loss: strings.Join(c.loses, "; "), Bytes: bytes, Free: func() error {
		if err := unchanged(r, s); err != nil {
			return err
		}
		if states != "" {
			if err := r.Home.FS.Remove(states); err != nil {
				return err
			}
		}
		if s.Rounds == nil {
			return nil
		}
		return c.apply(r, s)
	}})
}

// rounds decides what goes of a federated run.
func (f *finder) rounds(r *store.Run, s *record.State) (c cut) {
	newest, precious := s.Rounds.Newest(), best(s.Rounds, r.Spec.Federate)
	// A run that was cut short is likely to be resumed, so it keeps what that needs unless it was singled out.
	spared := f.Depth == Spare && s.Phase != record.Finished && len(f.Runs) == 0 && f.OlderThan == 0
	models, optimizers := 0, 0
	for _, m := range s.Rounds.Models {
		kept := *m
		if m.Optimizer != "" && (!spared || m != newest) {
			c.paths, optimizers = append(c.paths, r.Models(m.Optimizer)), optimizers+1
			kept.Optimizer, kept.OptimizerDigest = "", nil
		}
		if m.File != "" && (f.Depth == Models || m != newest && !slices.Contains(precious, m)) {
			c.paths, models = append(c.paths, r.Models(m.File)), models+1
			kept.File, kept.Unscored = "", false
		}
		// The newest entry stays without its file: it is what says how far the run came.
		if kept.File != "" || m == newest {
			c.kept = append(c.kept, &kept)
		}
	}
	switch {
	case models > 0 && f.Depth == Models:
		c.what, c.loses = []string{"every model"}, []string{"it can no longer be resumed"}
	case models == 1:
		c.what = []string{"1 old model"}
	case models > 1:
		c.what = []string{fmt.Sprint(models, " old models")}
	}
	if optimizers > 0 {
		c.what = append(c.what, "optimizer state")
	}
	if newest != nil && newest.Optimizer != "" && !spared && f.Depth == Spare {
		c.loses = append(c.loses, "a resume would restart "+r.Spec.Federate.Strategy.Name+"'s state from zero")
	}
	updates, _ := measure(r.Models(s.Rounds.Inbox))
	c.inbox = updates > 0 && !spared
	if c.inbox {
		c.paths, c.what = append(c.paths, r.Models(s.Rounds.Inbox)), append(c.what, "unused updates")
		if f.Depth == Spare {
			c.loses = append(c.loses, fmt.Sprintf("a resume would train all of round %d again", s.Rounds.Open()))
		}
	}
	if spared && (updates > 0 || newest != nil && newest.Optimizer != "") {
		f.remark("%s keeps what a resume needs, whatever else of it goes; `fedsub gc %[1]s` frees that too", r.ID)
	}
	if strays := strays(r, s.Rounds); len(strays) > 0 {
		c.paths, c.what = append(c.paths, strays...), append(c.what, "leftover files")
	}
	return c
}

// best lists the models that keep.best stands for.
func best(rounds *record.Rounds, f *spec.Federate) (models []*record.Model) {
	rest := &record.Rounds{Models: slices.Clone(rounds.Models)}
	for m := closing.Best(rest, f); m != nil && len(models) < f.Keep.Best; m = closing.Best(rest, f) {
		models = append(models, m)
		rest.Models = slices.DeleteFunc(rest.Models, func(other *record.Model) bool { return other == m })
	}
	return models
}

// strays lists what round.Tidy would remove as things stand, as when an earlier gc was killed.
func strays(r *store.Run, rounds *record.Rounds) (paths []string) {
	names, _ := r.Home.FS.List(r.Models())
	for _, name := range names {
		var serial int
		named := func(m *record.Model) bool { return m.File == name || m.Optimizer == name }
		if _, err := fmt.Sscanf(name, "%d.", &serial); err == nil && serial <= rounds.Serial && name != rounds.Inbox && !slices.ContainsFunc(rounds.Models, named) {
			paths = append(paths, r.Models(name))
		}
	}
	return paths
}

// apply changes the state before it removes any file, so the state never names one that is gone.
func (c cut) apply(r *store.Run, before *record.State) error {
	serial, inbox := before.Rounds.Serial, before.Rounds.Inbox
	if c.inbox {
		serial++
		inbox = fmt.Sprintf("%d.%s.inbox", serial, r.Home.Nonce())
		if err := errors.Join(r.Home.FS.Mkdir(r.Models(inbox), 0o700), r.Home.FS.SyncDir(r.Models())); err != nil {
			return full(r, err)
		}
	}
	after, err := r.Change(func(s *record.State) error {
		if err := same(before, s); err != nil {
			return err
		}
		// Another gc may have been first, and what that has dropped must not be named again.
		s.Rounds.Models = slices.DeleteFunc(s.Rounds.Models, func(m *record.Model) bool {
			at := slices.IndexFunc(c.kept, func(kept *record.Model) bool { return kept.Round == m.Round })
			if at >= 0 && c.kept[at].File == "" {
				m.File, m.Unscored = "", false
			}
			if at >= 0 && c.kept[at].Optimizer == "" {
				m.Optimizer, m.OptimizerDigest = "", nil
			}
			return at < 0
		})
		if s.Rounds.Serial == before.Rounds.Serial {
			s.Rounds.Serial, s.Rounds.Inbox = serial, inbox
		}
		s.Log(r.Home.Now(), "gc", "removed %s", strings.Join(c.what, ", "))
		return nil
	})
	if err != nil {
		return full(r, err)
	}
	return round.Tidy(r, after)
}

func full(r *store.Run, err error) error {
	if sys.Full(err) {
		return fmt.Errorf("%w; the disk has no room even to record this, but `fedsub gc --all RUN` needs none, nor does deleting a file in %s", err, r.Path("logs"))
	}
	return err
}
