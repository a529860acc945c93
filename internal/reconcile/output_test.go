package reconcile

import (
	"errors"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/sys/identity"
)

func afterRound3(output record.Output) *record.State {
	return &record.State{Rounds: &record.Rounds{Target: 3, Models: []*record.Model{{Round: 3}}, Output: output}}
}

func TestClaimOutput(t *testing.T) {
	now, self := time.Unix(1e9, 0), identity.Process{PID: 7}
	begun := func(ago time.Duration) record.Output { return record.Output{Owned: true, Since: now.Add(-ago)} }
	for name, c := range map[string]struct {
		output                 record.Output
		occupied, writerIsGone bool
		want                   string
	}{
		"a free path":                      {want: "claimed"},
		"somebody's file":                  {occupied: true, want: "failed"},
		"its own model of an earlier life": {output: record.Output{Owned: true, Round: 2}, occupied: true, want: "claimed"},
		"written already":                  {output: record.Output{Owned: true, Round: 3}, occupied: true, want: "unchanged"},
		"another process writes":           {output: begun(time.Minute), want: "unchanged"},
		"the writer died":                  {output: begun(time.Minute), occupied: true, writerIsGone: true, want: "claimed"},
		"the writer takes too long":        {output: begun(timeToWriteOutput), want: "claimed"},
	} {
		s, got := afterRound3(c.output), "unchanged"
		changed := ClaimOutput(s, "out", c.occupied, self, c.writerIsGone, now)
		if changed && s.Rounds.Output.Writer == self {
			got = "claimed"
		} else if changed && s.Rounds.Output.Failure != "" {
			got = "failed"
		}
		if got != c.want {
			t.Errorf("%s: %s, not %s", name, got, c.want)
		}
	}
}

func TestRecordOutput(t *testing.T) {
	now, failure := time.Unix(1e9, 0), errors.New("no room")
	for name, c := range map[string]struct {
		failure  error
		mayPass  bool
		want     record.Output
		troubles int
	}{
		"written":           {want: record.Output{Owned: true, Round: 3}},
		"to be tried again": {failure: failure, mayPass: true, want: record.Output{Owned: true}, troubles: 1},
		"failed for good":   {failure: failure, want: record.Output{Owned: true, Failure: "out could not be written: no room"}},
	} {
		s := afterRound3(record.Output{Owned: true, Since: now, Writer: identity.Process{PID: 7}})
		RecordOutput(s, "out", 3, c.failure, c.mayPass, now)
		if s.Rounds.Output != c.want || len(s.Troubles) != c.troubles {
			t.Errorf("%s: %+v, with troubles %v", name, s.Rounds.Output, s.Troubles)
		}
	}
}
