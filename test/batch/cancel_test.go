package batch

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

func TestCancelSignalsThenKills(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig.Rig) {
		// Rank 0 leaves with success when it is told to, and rank 1 not at all.
		const spec = `
count: 2
command: |
  for signal in TERM INT USR1; do trap "echo $signal >>got.$FEDSUB_RUN; [ $FEDSUB_RANK = 1 ] || exit 0" $signal; done
  echo >>up
  while :; do sleep 0.1; done`
		flags := map[string][]string{"TERM": nil, "INT": {"--signal", "int"}, "USR1": {"--signal", "SIGUSR1"}, "": {"--signal", "9"}}
		ids := map[string]string{}
		for signal := range flags {
			ids[signal] = r.Submit(spec)
		}
		awaitLines(r, "up", 2*len(ids))
		r.Expect(2, "cancel", ids[""], "--signal", "STOPP")
		cancels := map[string]*exec.Cmd{}
		for signal, id := range ids {
			cancels[signal] = r.Start(append([]string{"cancel", id}, flags[signal]...)...)
		}
		for signal, id := range ids {
			rig.Must(t, cancels[signal].Wait())
			s := r.Status(id)
			rig.Equal(t, "the run, its clean-up and its jobs", "aborted false []", string(s.State)+" "+asJSON(s.Cleaning)+" "+asJSON(s.Jobs))
			rig.Equal(t, "the workers", []string{"main.0 aborted: stopped", "main.1 aborted: stopped"}, outcomes(s))
			rig.Equal(t, "the signals", strings.Fields(signal+" "+signal), strings.Fields(r.Read("got."+id)))
		}
		rig.Equal(t, "the processes left", nil, r.Processes())
		r.Expect(0, "cancel", ids[""])
		r.Wait(4, ids[""])
	})
}

func TestCancelOneGroup(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig.Rig) {
		id := r.Submit(`
command: echo $FEDSUB_GROUP >>started; ./gate go
groups: {kept: {}, dropped: {}, later: {after: [dropped]}}`)
		awaitLines(r, "started", 2)
		rig.Mentions(t, r.Expect(2, "cancel", id, "--group", "droped").Stderr, "droped")
		r.Expect(0, "cancel", id, "--group", "dropped")
		rig.Equal(t, "the workers", []string{"kept.0 running: ", "dropped.0 aborted: stopped", "later.0 aborted:"}, outcomes(r.Status(id)))
		r.Write("go", "")
		rig.Equal(t, "the other group", record.Finished, r.Wait(4, id).Workers[0].State)

		r.Expect(0, "resume", id, "--wait")
		rig.Equal(t, "what ran", []string{"dropped", "dropped", "kept", "later"}, lines(r, "started"))
	})
}

func TestCancelConfirmsWithoutWaitingForAPoll(t *testing.T) {
	r, l := rig.Alone(t)
	r.Configure(rig.SlowPolls)
	running, pending := r.Submit("command: touch up; sleep 600"), r.Submit("command: touch ran\nslurm: {begin: now+1hour}")
	r.AwaitFile("up")
	r.Expect(0, "cancel", running, pending)
	rig.Equal(t, "the queue", "", l.Run(t, "squeue", "-h"))
	r.Expect(4, "wait", running, pending, "--timeout", "1m")
	rig.Equal(t, "the pending job ran", false, r.Exists("ran"))
}

func TestCancelSoonAfterAFailedQuery(t *testing.T) {
	r, l := rig.Alone(t)
	r.Configure(rig.SlowPolls)
	wrap(r, "squeue", `mkdir failed 2>/dev/null || exec $real "$@"; echo 'slurm_load_jobs error: Socket timed out on send/recv operation' >&2; exit 1`)
	id := r.Submit("command: 'true'\nslurm: {begin: now+1hour}")
	r.Run("tick")
	rig.Mentions(t, r.Status(id).Reason, "timed out")
	r.Expect(0, "cancel", id)
	rig.Equal(t, "the queue", "", l.Run(t, "squeue", "-h"))
}
