package agent

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

const (
	batchSpec     = "{command: x, retries: 1}"
	federatedSpec = "{command: x, count: 2, retries: 0, federate: {rounds: 2}}"
)

func TestTheRuleForClaims(t *testing.T) {
	const thisJob, earlierJob = 2, 1
	liveHere := &record.Attempt{Job: thisJob, Token: "other"}
	liveOnRental := &record.Attempt{Job: earlierJob, Token: "other", Backend: spec.Vast}
	ended := func(cause record.Cause) *record.Attempt { return &record.Attempt{Job: earlierJob, Cause: cause} }
	takenBy := func(ownRank int) *record.Attempt {
		return &record.Attempt{Job: thisJob, Token: "other", InPlaceOf: &ownRank}
	}
	ferry := claimant{outlivesAgent: true, remote: true}
	for _, c := range []struct {
		name, spec string
		who        claimant
		last       *record.Attempt
		want       verdict
	}{
		{"a new rank", batchSpec, claimant{}, nil, beginAttempt},
		{"a halted agent", batchSpec, claimant{halted: true}, nil, notNeeded},
		{"its own claim landed", batchSpec, claimant{}, &record.Attempt{Job: thisJob, Token: "mine"}, alreadyOwner},
		{"a duplicate of its job runs", batchSpec, claimant{}, liveHere, notNeeded},
		{"the last agent was killed", batchSpec, claimant{restarted: true}, liveHere, endKilledAttempt},
		{"so, and this one is halted", batchSpec, claimant{restarted: true, halted: true}, liveHere, endKilledAttempt},
		{"the last ferry left a command", batchSpec, ferry, liveHere, takeUpAttempt},
		{"its job has had its turn", batchSpec, claimant{restarted: true}, &record.Attempt{Job: thisJob, Cause: record.Lost}, notNeeded},
		{"a rental trains the rank", federatedSpec, claimant{}, liveOnRental, standBy},
		{"a rental trains it, and this is another", federatedSpec, ferry, liveOnRental, notNeeded},
		{"a rental runs a batch rank", batchSpec, claimant{}, liveOnRental, notNeeded},
		{"a signal is unexplained", batchSpec, claimant{}, ended(record.Signalled), standBy},
		{"the user cancelled it", batchSpec, claimant{}, ended(record.Cancelled), notNeeded},
		{"that was in another life", batchSpec, claimant{}, &record.Attempt{Job: earlierJob, Cause: record.Cancelled, Life: 1}, beginAttempt},
		{"it was preempted", batchSpec, claimant{}, ended(record.Preempted), beginAttempt},
		{"it has finished", batchSpec, claimant{}, ended(record.Done), notNeeded},
		{"it has a retry left", batchSpec, claimant{}, ended(record.Failed), beginAttempt},
		{"a slot takes a new rank", batchSpec, claimant{inSlot: true}, nil, beginAttempt},
		{"and none that has started", batchSpec, claimant{inSlot: true}, ended(record.Preempted), notNeeded},
		{"nor one that goes elsewhere at once", "{command: x, burst: {to: hosts, min_workers: 1}}", claimant{inSlot: true}, nil, notNeeded},
		{"its killed agent had the rank", batchSpec, claimant{inSlot: true, restarted: true, ownRank: 5}, takenBy(5), endKilledAttempt},
		{"another on the same GPU has it", batchSpec, claimant{inSlot: true, restarted: true}, takenBy(5), notNeeded},
		{"its job was requeued", batchSpec, claimant{requeued: true}, &record.Attempt{Job: thisJob, Cause: record.Signalled}, beginAgain},
		{"so, after it had finished", batchSpec, claimant{requeued: true}, &record.Attempt{Job: thisJob, Cause: record.Done}, notNeeded},
		{"it has no retry left", "{command: x, retries: 0}", claimant{}, ended(record.Failed), notNeeded},
	} {
		who := c.who
		who.run, who.id, who.job, who.token = runOf(t, c.spec), rank(0), thisJob, "mine"
		w := &record.Worker{}
		if c.last != nil {
			w.Attempts = append(w.Attempts, c.last)
		}
		equal(t, c.name, c.want, who.decide(stateOf(who.run), w))
	}
}

func TestWhyAnAgentIsUnwanted(t *testing.T) {
	for _, c := range []struct {
		name   string
		change func(*record.State, *record.Job)
		want   *ending
	}{
		{"all is well", func(*record.State, *record.Job) {}, nil},
		{"the state is older than the job", func(s *record.State, _ *record.Job) { s.Jobs, s.LastJob = nil, 0 }, nil},
		{"the job has no id yet", func(_ *record.State, j *record.Job) { j.ID = "" }, nil},
		{"another job has the id on record", func(_ *record.State, j *record.Job) { j.ID = "42" }, &ending{}},
		{"the job was dropped", func(s *record.State, _ *record.Job) { s.Drop(1) }, &jobGone},
		{"the job is to stop", func(_ *record.State, j *record.Job) { j.Stop = "idle" }, &ending{cause: record.Stopped, reason: "idle"}},
		{
			"its machine is faulty", func(_ *record.State, j *record.Job) { j.Stop, j.Remote = "silent", &record.Remote{Faulty: true} },
			&ending{cause: record.Lost, reason: "silent"},
		},
		{
			"the group has finished", func(s *record.State, _ *record.Job) { s.Groups["main"].Outcome = record.Finished },
			&ending{cause: record.Done},
		},
		{
			"the group was cancelled with a signal",
			func(s *record.State, _ *record.Job) {
				s.Groups["main"] = &record.Group{Outcome: record.Aborted, Reason: "cancelled", Signal: 2}
			},
			&ending{cause: record.Stopped, reason: "cancelled", signal: syscall.SIGINT},
		},
	} {
		s := stateOf(runOf(t, batchSpec))
		c.change(s, s.Job(1))
		equal(t, c.name, c.want, whyUnwanted(s, "main", 1, "41"))
	}
}

func TestTheScheduleOfATimeLimit(t *testing.T) {
	const hour, minute, second = time.Hour, time.Minute, time.Second
	const plain, checkpointing = "{command: x, time: 1h}", "{command: x, time: 1h, checkpoint: true}"
	const training = "{command: x, time: 1h, federate: {rounds: 2}}"
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		name, spec        string
		granted           time.Duration
		remote, tasksOver bool
		limit, notice     time.Duration
	}{
		{name: "no limit", spec: batchSpec},
		{name: "the site's own limit", spec: batchSpec, granted: hour, limit: hour, notice: 2 * second},
		{name: "as asked", spec: plain, limit: hour, notice: 2 * second},
		{name: "rounded up", spec: plain, granted: hour + minute, limit: hour, notice: 2 * second},
		{name: "extended", spec: plain, granted: 2 * hour, limit: 2 * hour, notice: 2 * second},
		{name: "cut short", spec: plain, granted: 20 * second, limit: 20 * second, notice: second},
		{name: "checkpointing", spec: checkpointing, limit: hour, notice: 2 * minute},
		{name: "checkpointing briefly", spec: checkpointing, granted: 4 * minute, limit: 4 * minute, notice: minute},
		{name: "training", spec: training, limit: hour},
		{name: "remote", spec: plain, remote: true, limit: hour, notice: 2 * second},
		{name: "remote, fetching outputs", spec: plain, remote: true, tasksOver: true},
		{name: "remote and checkpointing", spec: checkpointing, remote: true},
		{name: "remote and training", spec: training, remote: true},
	} {
		r := runOf(t, c.spec)
		job := stateOf(r).Job(1)
		job.Started, job.Time = start, spec.Duration(c.granted)
		if c.remote {
			job.Remote = &record.Remote{}
		}
		want := schedule{limit: c.limit}
		if c.limit > 0 {
			want.stopAt = start.Add(c.limit)
		}
		if c.notice > 0 {
			want.warnAt = want.stopAt.Add(-c.notice)
		}
		equal(t, c.name, want, scheduleOf(r, job, "main", c.tasksOver))
	}
}

func TestHowAFailureEndsAnAttempt(t *testing.T) {
	timedOut := stopped
	timedOut.TimedOut = true
	unknown := func(err error) executor.Outcome { return executor.Outcome{Err: err} }
	for _, c := range []struct {
		outcome executor.Outcome
		want    ending
	}{
		{exited(3), ending{cause: record.Failed, reason: "the command exited with code 3 in round 2", exitCode: new(3)}},
		{timedOut, ending{cause: record.Failed, reason: "the command took longer than federate.timeout (1m0s) in round 2"}},
		{unknown(fmt.Errorf("%w: reboot", executor.ErrLost)), ending{cause: record.Lost, reason: "the machine lost the worker: reboot"}},
		{unknown(executor.ErrStopped), ending{cause: record.Stopped, reason: executor.ErrStopped.Error()}},
		{unknown(executor.ErrSync), ending{cause: record.Failed, reason: executor.ErrSync.Error()}},
		{unknown(errors.New("odd")), ending{cause: record.Lost, reason: "odd"}},
	} {
		equal(t, c.want.reason, c.want, endingOfFailure(c.outcome, time.Minute, " in round 2"))
	}
}

func TestWhichHaltsOverrideASuccess(t *testing.T) {
	for halt, want := range map[*ending]record.Cause{
		nil:                       record.Done,
		{cause: record.Stopped}:   record.Done,
		{cause: record.Limit}:     record.Done,
		{cause: record.Signalled}: record.Signalled,
		{detach: true}:            "",
	} {
		got := endingOfSuccess(new(0), halt)
		if got.cause != want || *got.exitCode != 0 {
			t.Errorf("after the halt %+v: %+v", halt, got)
		}
	}
}

func TestGangVariables(t *testing.T) {
	for _, c := range []struct {
		name, backend string
		gpus          float64
		id            record.WorkerID
		want          string // MASTER_ADDR RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE
	}{
		{"the leader, beside another group", spec.Slurm, 0, record.WorkerID{Group: "server"}, "ash 0 4 0 1"},
		{"the first on its host", spec.Slurm, 0, rank(0), "ash 1 4 0 2"},
		{"alone on its host", spec.Slurm, 0, rank(1), "ash 2 4 0 1"},
		{"the second on its host", spec.Slurm, 0, rank(2), "ash 3 4 1 2"},
		{"with a GPU of its own", spec.Slurm, 1, rank(2), "ash 3 4 0 1"},
		{"on this machine", spec.Local, 0, rank(0), "127.0.0.1 1 4 0 2"},
	} {
		job := &record.Job{
			Backend: c.backend, Peers: []string{"ash", "ash", "elm", "ash"},
			Parts: []record.Part{{Group: "server", Ranks: []int{0}}, {Group: "main", Ranks: []int{0, 1, 2}}},
		}
		group := runOf(t, fmt.Sprintf("{command: x, resources: {gpus: %v}}", c.gpus)).Spec.Group("main")
		env := gangVariables(job, group, c.id, "peers.json")
		got := []string{env["MASTER_ADDR"], env["RANK"], env["WORLD_SIZE"], env["LOCAL_RANK"], env["LOCAL_WORLD_SIZE"]}
		equal(t, c.name, c.want, strings.Join(got, " "))
	}
}
