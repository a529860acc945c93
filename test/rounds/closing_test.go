package rounds

import (
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

// stillOpen gives a round every chance to close, and fails the test if it does.
func stillOpen(r *rig.Rig, id string, round int) {
	r.T.Helper()
	r.Expect(5, "wait", id, "--timeout", "1500ms")
	rig.Equal(r.T, "the committed rounds", round-1, r.Status(id).Round)
}

func TestRoundWaits(t *testing.T) {
	t.Parallel()
	for name, federate := range map[string]string{
		"for everyone by default":       "",
		"for live workers after quorum": "quorum: 1",
		"while grace lasts":             "quorum: 1, grace: 1h",
		"below quorum, whatever grace":  "quorum: 2, grace: 0s",
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.Local(t)
			id := r.Submit(`
count: 2
command: if [ $FEDSUB_RANK = 1 ]; then touch slow; ./gate go; fi; toy; touch done.$FEDSUB_ROUND.$FEDSUB_RANK
federate: {rounds: 1, ` + federate + "}")
			r.AwaitFile("slow")
			r.AwaitFile("done.1.0")
			stillOpen(r, id, 1)
			r.Write("go", "")
			r.CheckModel(r.Wait(0, id), toy.Everyone(2, 1))
		})
	}
}

func TestGraceLeavesAStragglerBehind(t *testing.T) {
	r := rig.Local(t)
	// Rank 2 hangs in round 1. In round 2 it is needed for the quorum, as rank 0 hangs.
	id := r.Submit(`
count: 3
retries: 0
command: case $FEDSUB_ROUND.$FEDSUB_RANK in 1.2|2.0) sleep 600;; esac; toy
federate: {rounds: 2, quorum: 2, grace: 300ms}`)
	s := r.Await(id, "the end, with nobody waiting", rig.Ended)
	rig.Equal(t, "the state", record.Finished, s.State)
	r.CheckModel(s, [][]int{{0, 1}, {1, 2}})
	for _, w := range r.Wait(0, id).Workers {
		rig.Equal(t, "superseded work is no failure", "done", causes(w))
	}
}

func TestTimeoutFailsASlowWorker(t *testing.T) {
	r := rig.Local(t)
	s := r.Status(r.Submit(`
count: 2
retries: 5
command: if [ $FEDSUB_ROUND.$FEDSUB_RANK.$FEDSUB_ATTEMPT = 2.1.1 ]; then sleep 600; fi; toy
federate: {rounds: 2, timeout: 4s}`, "--wait"))
	r.CheckModel(s, toy.Everyone(2, 2))
	first := s.Workers[1].Attempts[0]
	rig.Equal(t, "the slow attempt", record.Errored, first.State)
	rig.Mentions(t, first.Reason, "federate.timeout", "round 2")
}

func TestRetriesCountFailuresInARow(t *testing.T) {
	r := rig.Local(t)
	s := r.Status(r.Submit(`
retries: 1
command: mkdir failed.$FEDSUB_ROUND 2>/dev/null && exit 9; toy
federate: {rounds: 2}`, "--wait"))
	r.CheckModel(s, toy.Everyone(1, 2))
	rig.Equal(t, "the attempts", "failed failed failed done", causes(s.Workers[0]))
}

func TestSurvivorsGoOn(t *testing.T) {
	r := rig.Local(t)
	s := r.Status(r.Submit(`
count: 3
retries: 1
command: case $FEDSUB_ROUND.$FEDSUB_RANK in 2.0|3.2) exit 9;; esac; toy
federate: {rounds: 4, quorum: 1}`, "--wait"))
	r.CheckModel(s, [][]int{{0, 1, 2}, {1, 2}, {1}, {1}})
	for rank, want := range []string{"errored: failed failed", "finished: done", "errored: failed failed"} {
		rig.Equal(t, s.Workers[rank].String(), want, string(s.Workers[rank].State)+": "+causes(s.Workers[rank]))
	}
}

func TestAnotherRankMakesTheFirstModel(t *testing.T) {
	r := rig.Local(t)
	s := r.Status(r.Submit(`
count: 2
retries: 0
command: test $FEDSUB_RANK = 1 && toy
federate: {rounds: 2, quorum: 1}`, "--wait"))
	r.CheckModel(s, [][]int{{1}, {1}})
}

func TestLostQuorumKeepsTheModelAndResumes(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit(`
count: 3
retries: 0
command: if [ $FEDSUB_ROUND = 3 ] && [ $FEDSUB_RANK != 0 ] && [ ! -e mended ]; then exit 9; fi; toy
federate: {rounds: 4, quorum: 2}`)
	s := r.Await(id, "the end, with nobody waiting", rig.Ended)
	rig.Equal(t, "the state", record.Errored, s.State)
	rig.Mentions(t, s.Reason, "round 3", "quorum", "code 9")
	r.CheckModel(r.Wait(3, id), toy.Everyone(3, 2))

	r.Write("mended", "")
	r.Expect(0, "resume", id, "--wait")
	r.CheckModel(r.Status(id), toy.Everyone(3, 4))
	rig.Equal(t, "each round commits once", toy.Everyone(3, 4), participants(r, id))
}

func TestStagesAroundTraining(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit(`
groups:
  prepare: {command: echo prepared >>order}
  train: {after: [prepare], count: 2, command: test -e order && toy}
  publish: {after: [train], command: echo published >>order}
federate: {group: train, rounds: 2}`)
	s := r.Await(id, "the end, with nobody waiting", func(s *view.Status) bool { return s.State == record.Finished })
	r.CheckModel(s, toy.Everyone(2, 2))
	rig.Equal(t, "the stages", "prepared\npublished\n", r.Read("order"))

	r.Expect(0, "resume", id, "--rounds", "3", "--wait")
	r.CheckModel(r.Status(id), toy.Everyone(2, 3))
	rig.Equal(t, "finished stages are not run again", "prepared\npublished\n", r.Read("order"))
}
