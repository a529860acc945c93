package reconcile

import (
	"testing"

	"github.com/fedsub/fedsub/internal/record"
)

func TestCancel(t *testing.T) {
	w := newWorld(t, "backend: slurm\ngroups:\n  a: {gang: pair}\n  b: {gang: pair}\n  c: {}\n")
	gang := Cancel(w.Run, w.State, "b", 2, now)
	compare(t, describeState(gang, w.State), lines("group a aborted: a was cancelled", "group b aborted: b was cancelled", "phase initializing..."))
	all := Cancel(w.Run, gang, "", 9, now)
	compare(t, describeState(all, w.State), lines("phase aborted: cancelled"))
	if a, c := all.Groups["a"].Signal, all.Groups["c"].Signal; a != 2 || c != 9 {
		t.Errorf("the signals are %d and %d", a, c)
	}
}

func TestResume(t *testing.T) {
	const staged = "backend: slurm\ngroups:\n  prepare: {}\n  train: {after: [prepare]}\nfederate: {group: train, rounds: 3}\n"
	finish := func(w *world) {
		if w.State.Rounds != nil {
			w.commitAllRounds()
		}
		for _, g := range w.State.Groups {
			g.Outcome = record.Finished
		}
		w.State.Enter(now, record.Finished, "")
		w.State.Clean = true
	}
	abort := func(w *world) { w.State = Cancel(w.Run, w.State, "", 15, now) }
	for _, c := range []struct {
		name, spec string
		given      func(*world)
		rounds     int
		want       []string
	}{
		{"an aborted run", batch, func(w *world) { abort(w); w.State.Clean = true }, 0, lines("error", "phase initializing: resumed", "group")},
		{"more rounds leave batch stages finished", staged, finish, 5, lines("error", "group prepare finished")},
		{"a live run", batch, func(*world) {}, 0, lines("error run run is still initializing")},
		{"jobs are left", batch, abort, 0, lines("error run run is still being cleaned up...")},
		{"no models are left", staged, func(w *world) { finish(w); w.State.Rounds.Newest().File = "" }, 5, lines("error `fedsub gc --models` has removed...")},
		{"rounds for a batch run", batch, finish, 5, lines("error run run has no rounds")},
		{"too few rounds", staged, finish, 3, lines("error run run has done 3 rounds...")},
		{"finished rounds", staged, finish, 0, lines("error run run has finished; --rounds 6 would extend it")},
		{"a finished batch", batch, finish, 0, lines("error run run has finished, so there is nothing to run again")},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := newWorld(t, c.spec)
			c.given(w)
			s, err := Resume(w.Run, w.State, Resumption{Rounds: c.rounds, Budget: 7, Host: "gate"}, now)
			if err != nil {
				compare(t, lines("error "+err.Error()), c.want)
				return
			}
			compare(t, describeState(s, w.State), c.want)
			if s.Life != 1 || s.Clean || s.Budget != 7 || s.Host != "gate" || s.Rounds != nil && s.Rounds.Target != c.rounds {
				t.Errorf("the new life is %+v", s)
			}
		})
	}
}
