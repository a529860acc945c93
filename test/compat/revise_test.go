package compat

import (
	"os"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

func TestARunOfTheOldProgramIsResumedWithChanges(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	old := beforeUpgrade(t, r)
	id := old.Submit("{command: 'echo $NOTE >>notes; toy', env: {NOTE: old}, federate: {rounds: 1, clients: 1}}")
	old.Wait(0, id)
	before := r.Open(id)
	oldRunFile := r.Read(before.Path("run.json"))

	r.Expect(0, "resume", id, "--set", "env.NOTE=new", "--set", "federate.rounds=2")
	r.CheckModel(r.Wait(0, id), toy.Everyone(1, 2))
	rig.Equal(t, "the notes", "old\nold\nnew\n", r.Read("notes"))
	rig.Mentions(t, old.Run("status", id).Stderr, "newer fedsub")

	// This is what an old process sees that read run.json just before, or after a resume that was killed.
	rig.Must(t, os.WriteFile(before.Path("run.json"), []byte(oldRunFile), 0o600))
	state := contents(t, before.Path("state"))
	for _, command := range [][]string{{"resume", id, "--rounds", "3"}, {"cancel", id}, {"wait", id}} {
		if result := old.Run(command...); result.Code == 0 {
			t.Errorf("the old %s succeeded: %s", command[0], result.Stderr)
		}
	}
	rig.Equal(t, "the state", state, contents(t, before.Path("state")))
	rig.Equal(t, "the variable", "new", r.Status(id).Spec.Groups[0].Env["NOTE"])
}
