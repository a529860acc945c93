package view

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

func TestEveryEntryIsToldOnceAcrossHosts(t *testing.T) {
	w := newWorld(t, "count: 2\nfederate: {rounds: 100}")
	watcher := Watch(w.Run)
	var told, want []string
	for i, rounds := range []int{1, 9, 2, 0, 30, 1, 1, 5} {
		w.Home.Self.Host = fmt.Sprint("node", i%3)
		w.commit(rounds)
		if i == 4 { // a crash cuts a line short
			w.must(w.Home.FS.Append(w.Path("journal", "node1.jsonl"), []byte(`{"n":43,"time":"20`)))
		}
		_, err := watcher.Read()
		w.must(err)
		for _, e := range watcher.News() {
			told = append(told, e.Text)
		}
	}
	for n := range 49 {
		want = append(want, fmt.Sprint("round ", n+1))
	}
	if diff := cmp.Diff(want, told); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyTheEndOfALongJournalIsRead(t *testing.T) {
	w := newWorld(t, "count: 2\nfederate: {rounds: 20000}")
	w.commit(3000)
	// An entry that would be told, were the start of the file read.
	path := w.Path("journal", w.Home.Self.Host+".jsonl")
	data, err := os.ReadFile(path)
	w.must(err)
	data = bytes.Replace(data, []byte(`{"n":2900,`), []byte(`{"n":   1,`), 1)
	w.must(os.WriteFile(path, bytes.Replace(data, []byte(`{"n":1000,`), []byte(`{"n":2900,`), 1), 0o600))
	watcher := Watch(w.Run)
	status, err := watcher.Read()
	w.must(err)
	news := watcher.News()
	if len(news) != 499 || slices.ContainsFunc(news, func(e Event) bool { return e.Text == "round 1000" }) {
		t.Errorf("got %d events from %q on", len(news), news[0].Text)
	}
	if got := status.Workers[1].Metrics["loss"]; got != 1.0/3000 || status.SecondsLeft != 17000*60 {
		t.Errorf("rank 1's loss is %v, with %v seconds left", got, status.SecondsLeft)
	}
}

func TestWatchingManyWorkersCostsNoMoreThanFew(t *testing.T) {
	for _, count := range []int{16, 256} {
		w := newWorld(t, fmt.Sprintf("count: %d\nfederate: {rounds: 100}", count))
		w.commit(8)
		watcher := WatchRuns([]*store.Run{w.Run})
		_, err := watcher.Look()
		w.must(err)
		w.disk.reads = 0
		for range 300 { // a minute at the fastest rate
			w.clock.now = w.clock.now.Add(200 * time.Millisecond)
			_, err := watcher.Look()
			w.must(err)
		}
		if perSecond := w.disk.reads / 60; perSecond > 60 {
			t.Errorf("%d workers cost %d reads a second", count, perSecond)
		}
		// The end is seen at once all the same.
		w.attempt(3, record.Attempt{Cause: record.Failed, Reason: "broke"}, "")
		w.change(func(s *record.State) { s.Enter(w.clock.now, record.Errored, "broke") })
		if _, err := watcher.Look(); err != nil || len(watcher.Statuses[0].Failures) != 1 {
			t.Errorf("the failure is not shown: %v", err)
		}
	}
}

func TestAReasonToWaitIsToldOnceItStands(t *testing.T) {
	w := newWorld(t, "")
	watcher := WatchRuns([]*store.Run{w.Run})
	var told []string
	for _, reason := range []string{"passing", "3 are free", "3 are free", "2 are free", "1.5 are free", "held", "held"} {
		w.change(func(s *record.State) {
			s.Wants = []*record.Want{{Parts: []record.Part{{Group: "main", Ranks: []int{0}}}, Reason: reason}}
		})
		news, err := watcher.Look()
		w.must(err)
		for _, item := range news {
			told = append(told, item.Text)
		}
		w.clock.now = w.clock.now.Add(settled)
	}
	if diff := cmp.Diff([]string{"main.0 waits: 3 are free", "main.0 waits: held"}, told); diff != "" {
		t.Error(diff)
	}
}

func TestProgressPatterns(t *testing.T) {
	w := newWorld(t, `progress: ['ep(?P<epoch>\d+).*auc=(?P<auc>\S+)', 'phase (?P<phase>\w+)', '(?P<done>\d+)%']`)
	w.attempt(0, record.Attempt{}, "phase warmup\nep1 auc=0.5\nep2 auc=\x1b[1mnan\x1b[0m\n10%\r40%")
	watcher := Watch(w.Run)
	check := func(want map[string]any) {
		t.Helper()
		status, err := watcher.Read()
		w.must(err)
		if diff := cmp.Diff(want, status.Workers[0].Progress); diff != "" {
			t.Error(diff)
		}
	}
	check(map[string]any{"epoch": 2.0, "auc": "nan", "phase": "warmup", "done": 40.0})
	w.must(w.Home.FS.Append(w.Run.Log(rank(0), 1), append(bytes.Repeat([]byte("noise\n"), tailBytes), "ep3 auc=0.75\n"...)))
	check(map[string]any{"epoch": 3.0, "auc": 0.75, "phase": "warmup", "done": 40.0})
	w.attempt(0, record.Attempt{}, "ep1 auc=0.25\n")
	check(map[string]any{"epoch": 1.0, "auc": 0.25})
}

func TestFallbackRewritesTheSeries(t *testing.T) {
	var h history
	for _, p := range []point{{1, 9}, {2, 8}, {3, 7}, {2, 6}} {
		h.add([]record.Entry{{Kind: "round", Round: &record.RoundRecord{Round: p.round, Metrics: map[string]float64{"loss": p.value}}}})
	}
	if diff := cmp.Diff([]float64{9, 6}, h.series()["loss"]); diff != "" {
		t.Error(diff)
	}
}

func TestARunWhoseWorkersDiedUnnoticedSaysSo(t *testing.T) {
	w := newWorld(t, "count: 2\nfederate: {rounds: 100}")
	w.commit(3)
	check := func(want bool) {
		t.Helper()
		status := w.status()
		summary, err := Summarize(w.Run, nil)
		w.must(err)
		if strings.Contains(status.Reason, "gone silent") != want || summary.Reason != status.Reason || (status.SecondsLeft == 0) != want {
			t.Errorf("status says %q with %v seconds left, and list %q", status.Reason, status.SecondsLeft, summary.Reason)
		}
	}
	w.attempt(0, record.Attempt{}, "")
	check(false)
	w.clock.now = w.clock.now.Add(time.Hour)
	check(true)
	w.attempt(1, record.Attempt{}, "") // a live agent ticks
	check(false)
}

func TestAnEmptyStateIsDamage(t *testing.T) {
	w := newWorld(t, "")
	w.must(w.State().Reset())
	_, listErr := Summarize(w.Run, nil)
	if _, err := Read(w.Run); !errors.Is(err, store.ErrDamaged) || !errors.Is(listErr, store.ErrDamaged) {
		t.Errorf("got %v and %v", err, listErr)
	}
}

// BenchmarkRead sets a first look at a long run, and a later one, beside reading its whole journal.
func BenchmarkRead(b *testing.B) {
	w := newWorld(b, "count: 32\nfederate: {rounds: 20000}")
	for range 20 {
		w.commit(500)
	}
	watcher := Watch(w.Run)
	for _, way := range []struct {
		name string
		read func() (any, error)
	}{
		{"whole", func() (any, error) { return NewFeed(w.Run, &recorder{}).Next() }},
		{"first", func() (any, error) { return Read(w.Run) }},
		{"again", func() (any, error) { return watcher.Read() }},
	} {
		b.Run(way.name, func(b *testing.B) {
			_, _ = watcher.Read()
			for b.Loop() {
				if _, err := way.read(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
