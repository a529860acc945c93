package reconcile

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// now is the time of every decision in these tests, and ago counts back from it.
var now = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func ago(d time.Duration) time.Time { return now.Add(-d) }

// Specs that many rows share.
const (
	batch     = "backend: slurm\ncount: 2\nretries: 0\n"
	federated = "backend: slurm\ncount: 2\nretries: 0\nfederate: {rounds: 3, idle_timeout: 10m}\n"
	rented    = "backend: vast\nburst: {budget: 10}\n"
)

// world builds a snapshot. It begins as a run that was submitted a minute ago.
type world struct {
	Snapshot
	listed map[string]*listing.Listing
}

func newWorld(t *testing.T, yaml string) *world {
	t.Helper()
	specs, err := spec.Parse("job.yaml", []byte("command: work\n"+yaml), "/", spec.Options{})
	if err != nil {
		t.Fatal(err)
	}
	r := &record.Run{ID: "run", Submission: "run", Spec: specs[0], Config: spec.DefaultConfig()}
	w := &world{listed: map[string]*listing.Listing{}, Snapshot: Snapshot{
		Run: r, State: FirstState(r, "login", ago(time.Minute)), Workers: record.Workers{}, Config: r.Config,
		Installation: "home", Host: "login", JobLog: func(*record.Job) string { return "job.log" },
	}}
	for _, id := range r.Workers() {
		w.Workers[id] = &record.Worker{}
	}
	if f := r.Spec.Federate; f != nil {
		w.State.Rounds = &record.Rounds{Target: f.Rounds, Opened: ago(time.Hour), Models: []*record.Model{{File: "first"}}}
	}
	return w
}

func worker(name string) record.WorkerID {
	group, rank, _ := strings.Cut(name, ".")
	n, _ := strconv.Atoi(rank)
	return record.WorkerID{Group: group, Rank: n}
}

// job adds a released job for workers such as "main.0". Its backend's listing is a second old, and lacks it.
func (w *world) job(backend string, workers ...string) *record.Job {
	job := &record.Job{Backend: backend}
	for _, name := range workers {
		id := worker(name)
		if len(job.Parts) == 0 || job.Parts[len(job.Parts)-1].Group != id.Group {
			job.Parts = append(job.Parts, record.Part{Group: id.Group})
		}
		part := &job.Parts[len(job.Parts)-1]
		part.Ranks = append(part.Ranks, id.Rank)
		w.State.Groups[id.Group].Ready = ago(time.Hour)
	}
	w.State.Add(job, ago(5*time.Minute))
	job.Accept(fmt.Sprint(100+job.N), job.Created)
	job.Release()
	if job.Kind().Remote {
		job.Remote = &record.Remote{Machine: 7, Model: "1 x A100", Rate: 1, Lease: now.Add(25 * time.Minute), Beat: now}
	}
	if job.Kind().NamedHosts {
		job.Remote.Host = "box"
	}
	if w.listed[backend] == nil {
		w.listed[backend] = &listing.Listing{Began: ago(time.Second), Scopes: []string{""}}
	}
	return job
}

// list says how a job's backend shows it. A zero Seen takes it off the listing.
func (w *world) list(job *record.Job, seen listing.Seen) *record.Job {
	l := w.listed[job.Backend]
	seen.ID, seen.Name = fmt.Sprint(100+job.N), record.JobName("home", "run", job.N)
	l.Jobs = slices.DeleteFunc(l.Jobs, func(other listing.Seen) bool { return other.ID == seen.ID })
	if seen.Stage != "" {
		l.Jobs = append(l.Jobs, seen)
	}
	return job
}

func (w *world) queued(backend string, workers ...string) *record.Job {
	return w.list(w.job(backend, workers...), listing.Seen{Stage: listing.Queued})
}

// running adds a job that started four minutes ago, with a live attempt for each worker.
func (w *world) running(backend string, workers ...string) *record.Job {
	job := w.list(w.job(backend, workers...), listing.Seen{Stage: listing.Running})
	job.Start(ago(4 * time.Minute))
	w.State.Started = job.Started
	for _, name := range workers {
		attempts := &w.Workers[worker(name)].Attempts
		*attempts = append(*attempts, &record.Attempt{N: len(*attempts) + 1, Job: job.N, Backend: backend, Host: "node", Start: job.Started, Beat: ago(time.Second)})
	}
	return job
}

// ended lists a job as having ended for that cause.
func (w *world) ended(job *record.Job, cause record.Cause) {
	w.list(job, listing.Seen{Stage: listing.Ended, Cause: cause, Detail: "ended"})
}

func (w *world) last(name string) *record.Attempt { return w.Workers[worker(name)].Last() }

// leave ends the workers' live attempts, two seconds ago.
func (w *world) leave(cause record.Cause, workers ...string) {
	for _, name := range workers {
		w.last(name).Finish(ago(2*time.Second), cause, string(cause))
	}
}

// ran gives the workers an attempt in a job that is long gone.
func (w *world) ran(cause record.Cause, workers ...string) {
	job := w.running(spec.Slurm, workers...)
	w.leave(cause, workers...)
	w.list(job, listing.Seen{})
	w.State.Drop(job.N)
}

func (w *world) commitAllRounds() {
	w.State.Rounds.Models = []*record.Model{{Round: w.State.Rounds.Target, File: "last"}}
}

func (w *world) runOutOfMoney() { w.State.Pause(now, spec.Vast, record.FinalHold(now, "no money")) }

func (w *world) snapshot() Snapshot {
	w.Listings = map[string]*listing.Index{}
	for backend, l := range w.listed {
		w.Listings[backend] = listing.NewIndex(*l)
	}
	w.SetWorkers(w.Workers)
	return w.Snapshot
}

// row is one case of Decide. want has lines as describe writes them. For each first word among them
// the plan must have exactly those lines, where a line may end in "..." and a lone word stands for none.
type row struct {
	name, spec string
	given      func(w *world)
	want       []string
}

func lines(want ...string) []string { return want }

func check(t *testing.T, rows []row) {
	for _, row := range rows {
		t.Run(row.name, func(t *testing.T) {
			w := newWorld(t, row.spec)
			if row.given != nil {
				row.given(w)
			}
			before := asJSON(t, w)
			got := describe(Decide(w.snapshot(), now), w.State)
			if asJSON(t, w) != before {
				t.Error("Decide changed its snapshot")
			}
			compare(t, got, row.want)
		})
	}
}

func asJSON(t *testing.T, w *world) string {
	all := []any{w.State}
	for _, id := range w.Run.Workers() {
		all = append(all, w.Workers[id])
	}
	data, err := json.Marshal(all)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func compare(t *testing.T, got, want []string) {
	t.Helper()
	topicOf := func(line string) string { return strings.Fields(line)[0] }
	about := func(topic string, all []string) []string {
		return slices.DeleteFunc(slices.Clone(all), func(line string) bool { return topicOf(line) != topic || line == topic })
	}
	matches := func(got, want string) bool {
		start, open := strings.CutSuffix(want, "...")
		return got == want || open && strings.HasPrefix(got, start)
	}
	for _, line := range want {
		if topic := topicOf(line); !slices.EqualFunc(about(topic, got), about(topic, want), matches) {
			t.Fatalf("want %q, but the plan is:\n%s", want, strings.Join(got, "\n"))
		}
	}
}

// describe writes a plan as lines. before is the state that it was decided on.
func describe(plan Plan, before *record.State) []string {
	got := describeState(plan.State, before)
	for _, v := range plan.Verdicts {
		got = append(got, strings.TrimSuffix(fmt.Sprintf("verdict %s %s: %s", v.Worker, cmp.Or(v.Cause, "doubted"), v.Reason), ": "))
	}
	for _, job := range plan.Dropped {
		got = append(got, fmt.Sprint("dropped ", job.N))
	}
	for _, action := range plan.Actions {
		got = append(got, describeAction(action))
	}
	for _, action := range plan.ActionsIfUnrecorded {
		got = append(got, "unrecorded "+describeAction(action))
	}
	return got
}

func describeState(s, before *record.State) (got []string) {
	say := func(when bool, format string, args ...any) {
		if when {
			got = append(got, strings.TrimSuffix(fmt.Sprintf(format, args...), ": "))
		}
	}
	say(true, "phase %s: %s", s.Phase, s.Reason)
	for _, name := range slices.Sorted(maps.Keys(s.Groups)) {
		g := s.Groups[name]
		say(g.Ended(), "group %s %s: %s", name, g.Outcome, g.Reason)
		say(!g.Starved.IsZero(), "starved %s for %s", name, now.Sub(g.Starved))
		say(len(g.Resting) > 0, "resting %s %v", name, slices.Sorted(maps.Keys(g.Resting)))
		say(len(g.FalseStarts) > 0, "false-starts %s %v", name, g.FalseStarts)
		say(g.Replans > 0, "replans %s %d", name, g.Replans)
	}
	steps := []string{"requested", "unanswered", "accepted", "released", "started", "spent", "stopping", "cancelling"}
	for _, job := range s.Jobs {
		say(true, "job %d %s: %s", job.N, steps[job.Step()], cmp.Or(job.Stop, job.Wait))
		say(job.Faulty(), "faulty %d", job.N)
		say(job.Drain, "drain %d", job.N)
		if job.Kind().Billed {
			say(true, "lease %d %s", job.N, job.Remote.Lease.Sub(now))
		}
	}
	for _, want := range s.Wants {
		say(true, "want %s", describeWant(want))
	}
	for _, backend := range slices.Sorted(maps.Keys(s.Holds)) {
		hold := s.Holds[backend]
		say(true, "hold %s %s final=%t: %s", backend, hold.Until.Sub(now), hold.Final, hold.Reason)
	}
	for _, subject := range slices.Sorted(maps.Keys(s.Troubles)) {
		say(true, "trouble %s", s.Troubles[subject])
	}
	for _, notice := range s.Notices {
		say(true, "notice %s", notice.Text)
	}
	for _, entry := range s.Outbox {
		say(entry.N > before.LastEntry && entry.Kind == "job", "log %s", entry.Text)
	}
	return got
}

func describeWant(want *record.Want) string {
	text := want.Backend
	for _, part := range want.Parts {
		text += fmt.Sprint(" ", part.Group, part.Ranks)
	}
	add := func(when bool, args ...any) {
		if when {
			text += fmt.Sprint(args...)
		}
	}
	add(want.Min > 1, " min ", want.Min)
	add(want.Slot, " slots")
	add(want.Whole, " whole")
	add(want.After != 0, " after ", want.After)
	add(len(want.Unfit) > 0, " unfit ", want.Unfit)
	add(len(want.Suspect) > 0, " suspect ", want.Suspect)
	add(want.Reason != "", ": ", want.Reason)
	return text
}

func describeAction(action Action) string {
	switch action := action.(type) {
	case BanMachine:
		return fmt.Sprint("ban ", action.Machine)
	case CancelJob:
		text := fmt.Sprint("cancel ", action.Job.N)
		for _, other := range action.Others {
			text += fmt.Sprint(" ", other.N)
		}
		return text
	case RemoveJobFiles:
		return fmt.Sprint("remove ", action.Job.N)
	case StartJob:
		return fmt.Sprint("start ", action.Job.N)
	case TendRound:
		return fmt.Sprint("tend free=", action.FreeClients)
	case CloseAccounts:
		return "close accounts"
	case CleanUp:
		return "clean up"
	}
	return fmt.Sprintf("unknown %T", action)
}
