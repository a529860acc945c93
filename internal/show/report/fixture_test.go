package report

import (
	"bytes"
	"cmp"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

var submitted = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func at(second float64) time.Time { return submitted.Add(seconds(second)) }

// story makes up the files of a run whose one group is "main".
type story struct {
	facts
	entries entryList
}

// entryList is a journal in memory. An entry's number is its place in the list, from 1.
type entryList []record.Entry

func (l entryList) Entry(number int) (*record.Entry, error) {
	entry := l[number-1]
	entry.N = number
	return &entry, nil
}

func (l entryList) Each(after int, visit func(*record.Entry) error) (err error) {
	for number := after + 1; number <= len(l) && err == nil; number++ {
		entry, _ := l.Entry(number)
		err = visit(entry)
	}
	return err
}

func (entryList) Close() {}

func newStory(t testing.TB, count, rounds int) *story {
	s := &story{facts: facts{
		run: &store.Run{Home: &store.Home{System: sys.Real(), Dir: t.TempDir()}, Run: record.Run{ID: "story-1", Spec: spec.Spec{
			Name: "story", Groups: []spec.Group{{Name: "main", Count: count, Resources: spec.Resources{GPUs: 2}}},
		}}},
		state:   &record.State{Phase: record.Running, Groups: map[string]*record.Group{"main": {Ready: at(0)}}},
		workers: record.Workers{},
	}}
	if rounds > 0 {
		s.run.Spec.Federate = &spec.Federate{Group: "main", Rounds: rounds, Fraction: 1}
		s.state.Rounds = &record.Rounds{Target: rounds, Models: []*record.Model{{}}, Opened: at(0)}
	}
	for _, id := range s.run.Workers() {
		s.workers[id] = &record.Worker{}
	}
	return s
}

func (s *story) attempt(rank int, a record.Attempt) {
	w := s.workers[record.WorkerID{Group: "main", Rank: rank}]
	a.N = len(w.Attempts) + 1
	w.Attempts = append(w.Attempts, &a)
}

func part(rank int, from, to float64) record.Contribution {
	return record.Contribution{Client: rank, Rank: rank, Start: at(from), End: at(to)}
}

// close commits the open round.
func (s *story) close(second float64, metrics map[string]float64, parts ...record.Contribution) *record.RoundRecord {
	rounds := s.state.Rounds
	summary := &record.RoundRecord{
		Round: rounds.Open(), Epoch: rounds.Epoch, Opened: rounds.Opened, Seconds: at(second).Sub(rounds.Opened).Seconds(), Metrics: metrics, Clients: parts,
	}
	s.entries = append(s.entries, record.Entry{Time: at(second), Kind: "round", Round: summary})
	rounds.Models, rounds.Opened = []*record.Model{{Round: summary.Round}}, at(second)
	return summary
}

func (s *story) report(second float64) *Report {
	s.now = at(second)
	s.status = &view.Status{ID: s.run.ID, Name: s.run.Spec.Name, State: s.state.Phase, Backend: spec.Slurm, Created: submitted, Started: cmp.Or(s.state.Started, submitted), Spec: s.run.Spec}
	if rounds := s.state.Rounds; rounds != nil {
		s.status.Round, s.status.Rounds = rounds.Committed(), rounds.Target
	}
	for _, id := range s.run.Workers() {
		w := view.Worker{WorkerID: id}
		w.State, w.Reason = s.run.Standing(s.state, id, s.workers[id])
		for _, a := range s.workers[id].Attempts {
			w.Attempts = append(w.Attempts, view.Attempt{
				Number: a.N, Backend: a.Backend, ID: a.JobID, Host: a.Host, State: a.Phase(), Cause: a.Cause, Reason: a.Reason, Start: a.Start, Log: s.run.Log(id, a.N),
			})
		}
		s.status.Workers = append(s.status.Workers, w)
	}
	s.journal = s.entries
	r, _ := build(s.facts) // a journal in memory cannot fail
	return r
}

// marathon is a long run in which rank 1 is slow and rank 2 is a rental that is lost halfway.
func marathon(t testing.TB, count, rounds int) *Report {
	s := newStory(t, count, rounds)
	const wait, each = 600, 10
	end := float64(wait + rounds*each)
	for rank := range count {
		a := record.Attempt{Backend: spec.Slurm, Host: "node", Queued: at(0), Booted: at(wait - 20), Start: at(wait)}
		if rank == 2 {
			s.attempt(rank, record.Attempt{Backend: spec.Vast, Host: "rental", Queued: at(100), Start: at(wait), End: at(end / 2), Cause: record.Lost})
			a.Queued, a.Booted, a.Start = at(end/2), at(end*0.6), at(end*0.6)
		}
		s.attempt(rank, a)
	}
	for n := range rounds {
		opened := float64(wait + n*each)
		var parts []record.Contribution
		for rank := range count {
			p := part(rank, opened+0.1, opened+4+2*math.Sin(float64(n/50+rank*rank)))
			if rank == 1 {
				p.End = at(opened + 9)
			} else if rank == 2 && opened+each < end/2 {
				p.Download, p.Upload = 0.5, 0.7
			} else if rank == 2 && opened < end*0.6 {
				continue
			}
			parts = append(parts, p)
		}
		record := s.close(opened+each, map[string]float64{"loss": 50/float64(n+20) + 0.05*math.Sin(float64(n*n))}, parts...)
		record.Norm, record.ChangeNorm = 20+math.Log(float64(n+1)), 1/math.Sqrt(float64(n+1))
	}
	return s.report(end)
}

// render also keeps the file, to be looked at, if FEDSUB_TEST_PAGES names a folder.
func render(t testing.TB, r *Report, name string) []byte {
	t.Helper()
	format, _ := Named(name)
	var out bytes.Buffer
	if err := format.Write(r, &out); err != nil {
		t.Fatal(err)
	}
	if dir := os.Getenv("FEDSUB_TEST_PAGES"); dir != "" {
		_ = os.WriteFile(filepath.Join(dir, store.Slug(t.Name())+format.Extension), out.Bytes(), 0o600)
	}
	return out.Bytes()
}
