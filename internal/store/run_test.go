package store

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/sys"
)

func addRun(t *testing.T, h *Home, id, name string, age time.Duration) *Run {
	t.Helper()
	r := &Run{Run: record.Run{ID: id, Created: time.Now().Add(-age), Spec: spec.Spec{Name: name, Groups: []spec.Group{{Name: "main", Count: 1, Retries: 1}}}}}
	if err := h.Add(r, nil, func(s *record.State) error { s.Groups = map[string]*record.Group{"main": {}}; return nil }); err != nil {
		t.Fatal(err)
	}
	return r
}

func TestFindTakesAnIDThenANameThenAPrefix(t *testing.T) {
	h := must(Create(sys.Real(), t.TempDir()))
	addRun(t, h, "my-net-zzzzz", "My net", time.Hour)
	addRun(t, h, "my-net-aaaaa", "My net", time.Minute)
	addRun(t, h, "run-bbbbb", "模型", 0)
	for ref, want := range map[string]string{"my-net-zzzzz": "my-net-zzzzz", "My net": "my-net-aaaaa", "my-net-z": "my-net-zzzzz", "模型": "run-bbbbb"} {
		if r, err := h.Find(ref); err != nil || r.ID != want {
			t.Errorf("%q: %v, %v", ref, r, err)
		}
	}
	for _, ref := range []string{"my-", "", "nothing", "../runs/run-bbbbb"} {
		if _, err := h.Find(ref); !errors.Is(err, ErrNoRun) {
			t.Errorf("%q: %v", ref, err)
		}
	}
}

func TestTheJournalKeepsEachEntryOnceThroughTornAndDoubledWrites(t *testing.T) {
	r := addRun(t, must(Create(sys.Real(), t.TempDir())), "a-aaaaa", "a", 0)
	var s *record.State
	for i := range 30 {
		s = must(r.Change(func(s *record.State) error { s.Log(time.Now(), "job", "%d", i+1); return nil }))
		doubled := *s
		r.Spill(&doubled, len(s.Outbox))
		_ = r.Home.FS.Append(r.Path("journal", r.Home.Self.Host+".jsonl"), []byte(`{"n":1,"ti`))
	}
	entries := must(r.Journal(s))
	if len(entries) != 30 || entries[29].Text != "30" || len(s.Outbox) > 5 {
		t.Errorf("%d entries, %d of them in the state", len(entries), len(s.Outbox))
	}
}

func TestAPolledStateLacksOnlyItsOutboxAndCannotBeWritten(t *testing.T) {
	r := addRun(t, must(Create(sys.Real(), t.TempDir())), "a-aaaaa", "a", 0)
	must(r.Change(func(s *record.State) error {
		s.Jobs = []*record.Job{{N: 1, Array: 1, Repeats: 2, Parts: []record.Part{{Group: "main", Ranks: []int{0}}}}}
		s.Unfold()
		s.Log(time.Now(), "job", "queued")
		return nil
	}))
	whole, polled := must(r.State().Read()).Value, must(r.PollState(Version[record.State]{}))
	if len(whole.Outbox) == 0 || len(whole.Jobs) != 3 {
		t.Fatalf("the state has %d entries and %d jobs", len(whole.Outbox), len(whole.Jobs))
	}
	whole.Outbox = nil
	if diff := cmp.Diff(whole, polled.Value); diff != "" {
		t.Error(diff)
	}
	if _, err := r.State().Write(polled); !errors.Is(err, errPartial) {
		t.Errorf("writing it gave %v", err)
	}
}

type skewedClock struct {
	sys.Clock
	by time.Duration
}

func (c skewedClock) Now() time.Time { return c.Clock.Now().Add(c.by) }

func TestHostsWithWrongClocksAgreeOnTheTime(t *testing.T) {
	dir := t.TempDir()
	for _, skew := range []time.Duration{-time.Hour, 0, time.Hour} {
		s := sys.Real()
		s.Clock = skewedClock{s.Clock, skew}
		h := must(Create(s, dir))
		if err := h.Sync(); err != nil || time.Since(h.Now()).Abs() > time.Minute {
			t.Errorf("a host that is %s off reads %s, %v", skew, h.Now(), err)
		}
	}
}

func TestAJobsNameSaysWhichHomeMadeIt(t *testing.T) {
	own, other := must(Create(sys.Real(), t.TempDir())), must(Create(sys.Real(), t.TempDir()))
	if run, n, ok := own.ParseJobName(own.JobName("a-b", 12)); run != "a-b" || n != 12 || !ok {
		t.Errorf("got %s, %d, %v", run, n, ok)
	}
	for _, name := range []string{other.JobName("a-b", 1), own.JobName("x/y", 1), own.JobName("a", 1) + ".bak", ""} {
		if _, _, ok := own.ParseJobName(name); ok {
			t.Errorf("%q was taken for this home's", name)
		}
	}
}

func TestANewerHomeIsRefused(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/format.json", []byte(`{"format": 2, "installation": {"changed": true}}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Create(sys.Real(), dir); !errors.Is(err, ErrNewer) || len(must(os.ReadDir(dir))) != 1 {
		t.Errorf("got %v", err)
	}
}
