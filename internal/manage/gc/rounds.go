package gc

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/round/closing"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// chooseFromRounds decides what goes of a federated run.
func (f *finder) chooseFromRounds(p *part, r *store.Run, s *record.State) error {
	strays, err := round.Strays(r, s.Rounds)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// A run that was cut short is likely to be resumed, so it keeps what that needs unless it was singled out.
	spared := f.Depth == Spare && s.Phase != record.Finished && !f.named() && f.OlderThan == 0
	f.chooseModels(p, r, s.Rounds, spared)

	newest := s.Rounds.Newest()
	hasOptimizer := newest != nil && newest.Optimizer != ""
	hasUpdates := size(r.Models(s.Rounds.Inbox)).Bytes > 0
	if hasOptimizer && !spared && f.Depth == Spare {
		strategy := r.Spec.Federate.Strategy.Name
		if r.Spec.Federate.HasOwnStrategy() {
			strategy = "the strategy"
		}
		p.loses = append(p.loses, "a resume would restart "+strategy+"'s state from zero")
	}
	p.inbox = hasUpdates && !spared
	if p.inbox {
		p.add("unused updates", r.Models(s.Rounds.Inbox))
		if f.Depth == Spare {
			p.loses = append(p.loses, fmt.Sprintf("a resume would train all of round %d again", s.Rounds.Open()))
		}
	}
	if spared && (hasUpdates || hasOptimizer) {
		f.remark("%s keeps what a resume needs, whatever else of it goes; `fedsub gc %[1]s` frees that too", r.ID)
	}
	if len(strays) > 0 {
		p.add("leftover files", strays...)
	}
	return nil
}

func (f *finder) chooseModels(p *part, r *store.Run, rounds *record.Rounds, spared bool) {
	newest, best := rounds.Newest(), bestModels(rounds, r.Spec.Federate)
	var models, optimizers []string
	for _, m := range rounds.Models {
		kept := *m
		optimizerStays := spared && m == newest
		if m.Optimizer != "" && !optimizerStays {
			optimizers = append(optimizers, r.Models(m.Optimizer))
			kept.Optimizer, kept.OptimizerDigest = "", nil
		}
		modelStays := f.Depth == Spare && (m == newest || slices.Contains(best, m) || closing.IsMilestone(m, r.Spec.Federate))
		if m.File != "" && !modelStays {
			models = append(models, r.Models(m.File))
			kept.File, kept.Unscored, kept.ClientStates = "", false, ""
		}
		// The newest entry stays without its file: it is what says how far the run came.
		if kept.File != "" || m == newest {
			p.kept = append(p.kept, &kept)
		}
	}
	switch {
	case len(models) > 0 && f.Depth == Models:
		p.add("every model", models...)
		p.loses = append(p.loses, "it can no longer be resumed")
	case len(models) == 1:
		p.add("1 old model", models...)
	case len(models) > 1:
		p.add(fmt.Sprint(len(models), " old models"), models...)
	}
	if len(optimizers) > 0 {
		p.add("optimizer state", optimizers...)
	}
}

// bestModels lists the models that keep.best stands for.
func bestModels(rounds *record.Rounds, f *spec.Federate) (models []*record.Model) {
	rest := &record.Rounds{Models: slices.Clone(rounds.Models)}
	for len(models) < f.Keep.Best {
		m := closing.Best(rest, f)
		if m == nil {
			break
		}
		models = append(models, m)
		rest.Models = slices.DeleteFunc(rest.Models, func(other *record.Model) bool { return other == m })
	}
	return models
}

// freeRounds changes the state before it removes any file, so the state never names one that is gone.
func (p *part) freeRounds(r *store.Run, before *record.State) error {
	serial, inbox := before.Rounds.Serial, before.Rounds.Inbox
	if p.inbox {
		serial++
		inbox = fmt.Sprintf("%d.%s.inbox", serial, r.Home.Nonce())
		if err := errors.Join(r.Home.FS.Mkdir(r.Models(inbox), 0o700), r.Home.FS.SyncDir(r.Models())); err != nil {
			return adviseIfFull(r, err)
		}
	}
	after, err := r.Change(func(s *record.State) error {
		if err := checkSameLife(before, s); err != nil {
			return err
		}
		s.Rounds.Models = p.keep(s.Rounds.Models)
		if s.Rounds.Serial == before.Rounds.Serial {
			s.Rounds.Serial, s.Rounds.Inbox = serial, inbox
		}
		s.Log(r.Home.Now(), "gc", "removed %s", strings.Join(p.what, ", "))
		return nil
	})
	if err != nil {
		return adviseIfFull(r, err)
	}
	return round.Tidy(r, after)
}

// keep takes from the state's models whatever goes. It adds nothing, since another gc may have
// been first, and what that one has dropped must not be named again.
func (p *part) keep(models []*record.Model) (left []*record.Model) {
	for _, m := range models {
		at := slices.IndexFunc(p.kept, func(kept *record.Model) bool { return kept.Round == m.Round })
		if at < 0 {
			continue
		}
		if p.kept[at].File == "" {
			m.File, m.Unscored, m.ClientStates = "", false, ""
		}
		if p.kept[at].Optimizer == "" {
			m.Optimizer, m.OptimizerDigest = "", nil
		}
		left = append(left, m)
	}
	return left
}

func adviseIfFull(r *store.Run, err error) error {
	if sys.Full(err) {
		return fmt.Errorf("%w; the disk has no room even to record this, but `fedsub gc --all RUN` needs none, nor does deleting a file in %s", err, r.Path("logs"))
	}
	return err
}
