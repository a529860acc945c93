package sites

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

// The node c1 only passes for an i686, so this build serves as the one for it, and the test looks at which copy runs.
func TestNodesOfAnotherArchitecture(t *testing.T) {
	t.Parallel()
	l := lab.StartMixed(t)
	const note = "command: echo $SLURMD_NODENAME:$(basename $(readlink /proc/$PPID/exe)) >>ran\n"
	t.Run("are avoided without a build for them", func(t *testing.T) {
		t.Parallel()
		r := rig.Guest(t, l, 0)
		finishAlone(r, r.Submit(note+"gang: all\ncount: 2\nslurm: {nodelist: 'c1,v1', placement: spread}"))
		rig.Equal(t, "what ran", []string{"v1:fedsub"}, slices.Compact(words(r, "ran")))
		refusal := r.Expect(2, "submit", r.Write("job.yaml", note+"slurm: {nodelist: c1}"))
		rig.Mentions(t, refusal.Stderr, "it needs i686 nodes", "binaries: {linux/386: PATH}")
	})
	t.Run("are named as the cause where they cannot run the agent", func(t *testing.T) {
		t.Parallel()
		r := rig.Guest(t, l, 0)
		// The kernel really refuses this program, whose header says that it is for a machine that does not exist.
		program := []byte(r.Read(filepath.Join(rig.Bin(t), "toy")))
		const machineField = 18
		program[machineField], program[machineField+1] = 0xff, 0x7f
		r.Configure(rig.Quick + "binaries: {linux/386: " + r.Write("other", string(program)) + "}\n")
		rig.Mentions(t, r.Wait(3, r.Submit(note+"slurm: {nodelist: c1}")).Reason, "of another architecture", "binaries")
	})
	t.Run("run their own build", func(t *testing.T) {
		t.Parallel()
		r := rig.Guest(t, l, 0)
		r.Configure(rig.SlowBeats + "binaries: {linux/386: " + filepath.Join(rig.Bin(t), "fedsub") + "}\n")
		// Each stage's job is submitted by the agent of the one before, on the other kind of node.
		finishAlone(r, r.Submit(note+`
groups:
  first: {slurm: {nodelist: c1}}
  second: {slurm: {nodelist: a1}, after: [first]}
  third: {slurm: {nodelist: c1}, after: [second]}`))
		rig.Equal(t, "what ran", "c1:fedsub-i686\na1:fedsub\nc1:fedsub-i686\n", r.Read("ran"))
	})
}
