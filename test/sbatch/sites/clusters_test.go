package sites

import (
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// With --clusters, sbatch calls a job "2;lab" while the listing of another run's tick calls it "2".
func TestAHeldJobSentWithClustersIsNoStray(t *testing.T) {
	t.Parallel()
	l := lab.StartAccounting(t)
	r := rig.Guest(t, l, 0)
	other := r.Submit("command: ./gate open\n")
	wrap(r, "scontrol", `case "$*" in *release*) : >releasing; ./gate go;; esac; exec $real "$@"`)
	wrap(r, "squeue", `$real "$@" | tee -a listed`)

	submit := r.Start("submit", r.Write("sent.yaml", "name: sent\ncommand: echo ran >>ran\nslurm: {options: [--clusters=lab]}\n"))
	r.AwaitFile("releasing")
	// A tick sweeps by a listing before the next one is made.
	testenv.Await(t, "three listings with the held job", func() bool {
		r.Run("wait", other, "--timeout", "1s") // which ticks for that run alone
		listed := r.Read("listed")
		return strings.Count(listed, "JobHeldUser") >= 3 || strings.Contains(listed, "CANCELLED")
	})
	rig.Equal(t, "the held job", "PENDING JobHeldUser", l.Run(t, "squeue", "-h", "-t", "all", "-j", "2", "-o", "%T %r"))

	r.Write("go", "")
	rig.Must(t, submit.Wait())
	id, _, _ := strings.Cut(l.Run(t, "squeue", "-h", "-t", "all", "-j", "2", "-o", "%j"), ".")
	r.Wait(0, id)
	rig.Equal(t, "what ran", "ran\n", r.Read("ran"))
}
