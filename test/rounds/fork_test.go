package rounds

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

func fork(r *rig.Rig, id string, flags ...string) *view.Status {
	r.T.Helper()
	return r.Status(strings.TrimSpace(r.Expect(0, append([]string{"fork", id, "--wait"}, flags...)...).Stdout))
}

func TestAForkGivesItsParentsBytes(t *testing.T) {
	r := rig.Local(t)
	r.Env = append(r.Env, "AT_SUBMIT=1")
	parent := r.Status(r.Submit(`command: test $AT_SUBMIT && toy
count: 2
federate: {rounds: 7, clients: 6, fraction: 0.5, seed: 3, strategy: fedadam, keep: {every: 3}, output: "out/{run}.safetensors"}`, "--wait"))
	r.Env = r.Env[:len(r.Env)-1]
	want := r.Read(parent.Model)

	// Round 3 is kept only by keep.every, and round 6 as one of the last two.
	for _, from := range []int{3, 6} {
		s := fork(r, parent.ID, "--round", fmt.Sprint(from))
		rig.Equal(t, "the fork's bytes", want, r.Read(s.Model))
		rig.Equal(t, "its draws", participants(r, parent.ID)[from:], participants(r, s.ID))
		rig.Equal(t, "its output", r.Path("out/"+s.ID+".safetensors"), s.Output)
		rig.Mentions(t, r.Expect(0, "status", s.ID).Stdout, fmt.Sprintf("a fork of round %d of %s", from, parent.ID))
	}
	changed := fork(r, parent.ID, "--round", "6", "--set", "federate.strategy.lr=0.5", "--set", "name=faster")
	if r.Read(changed.Model) == want || changed.Name != "faster" || changed.Round != 7 {
		t.Errorf("a fork with another lr is %s at round %d, or has its parent's bytes", changed.Name, changed.Round)
	}

	longer := fork(r, parent.ID, "--rounds", "9")
	r.Expect(0, "resume", parent.ID, "--rounds", "10", "--wait")
	want = r.Read(r.Status(parent.ID).Model)
	rig.Must(t, r.Open(parent.ID).Remove())
	r.Expect(0, "resume", longer.ID, "--rounds", "10", "--wait")
	rig.Equal(t, "the bytes of a fork that outlives its parent", want, r.Read(r.Status(longer.ID).Model))
}

func TestForkOfALiveRun(t *testing.T) {
	r := rig.Local(t)
	parent := r.Submit("command: toy\nfederate: {rounds: 100000, strategy: fedavgm}")
	r.Await(parent, "a few rounds", func(s *view.Status) bool { return s.Round > 3 })
	id := strings.TrimSpace(r.Expect(0, "fork", parent).Stdout)
	s := r.Await(id, "a round of its own", func(s *view.Status) bool { return s.Round > s.Fork.Round })
	if s.Fork.Round < 4 || s.Epoch != 0 {
		t.Errorf("it is %v, in epoch %d", s.Fork, s.Epoch)
	}
	r.Expect(0, "cancel", parent, id)
}

func TestForkIsRefused(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit("command: toy\nfederate: {rounds: 5, strategy: fedavgm, keep: {last: 3, state: false}, output: model.pt}", "--wait")
	for flags, want := range map[string]string{
		"":                                   "nothing is left to train after round 5 of 5",
		"--round 1":                          "round 1 is not kept; name one of 3, 4, 5",
		"--round 4 --set federate.clients=2": "the draws of all rounds rest on",
		"--round 4 --set command=x":          "cannot change in a fork",
		"--round 4 --set federate.output=model.pt": "exists already",
	} {
		rig.Mentions(t, r.Expect(2, append([]string{"fork", id}, strings.Fields(flags)...)...).Stderr, want)
	}
	rig.Mentions(t, r.Expect(0, "fork", id, "--round", "3", "--dry-run").Stderr, "no longer has the strategy's state", "no federate.output")
	model := r.Status(id).Model
	rig.Must(t, os.Remove(model))
	rig.Must(t, os.WriteFile(model, []byte("damaged"), 0o600))
	rig.Mentions(t, r.Expect(1, "fork", id, "--rounds", "9").Stderr, "is damaged, so fork another")
	ids, err := r.Open(id).Home.Runs()
	rig.Must(t, err)
	rig.Equal(t, "the runs", []string{id}, ids)
	rig.Mentions(t, r.Expect(2, "fork", r.Submit("command: 'true'", "--wait")).Stderr, "has no rounds")
}
