//go:build linux

package survive

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
)

func TestASuspendedJobGoesOnWhereItWas(t *testing.T) {
	parallel(t)
	const limit = 30 * time.Second
	s := newSite(t, watchful)
	s.id = s.Submit(fmt.Sprintf("command: until [ -e go ]; do sleep 0.2; done\nretries: 0\ntime: %s\n", limit))
	status := s.await("a start", func(status *view.Status) bool { return status.Workers[0].State == record.Running })
	job := last(status.Workers[0]).ID
	s.lab.Run(t, "scontrol", "suspend", job)
	// Ticks see it silent for longer than both heartbeat_timeout and its time limit.
	suspended := time.Now()
	s.await("a long suspension", func(*view.Status) bool {
		s.Expect(0, "tick")
		return time.Since(suspended) > limit
	})
	if got := s.Expect(0, "status", s.id).Stdout; !strings.Contains(got, "is suspended") {
		t.Errorf("status does not tell:\n%s", got)
	}
	resumed := time.Now()
	s.lab.Run(t, "scontrol", "resume", job)
	s.await("a heartbeat", func(*view.Status) bool {
		worker, err := s.Open(s.id).Worker(record.WorkerID{Group: "main"}).Read()
		s.must(err)
		return worker.Value.Last().Beat.Sub(resumed) > 3*time.Second
	})
	s.Write("go", "")
	checkCauses(t, s.end(0).Workers[0], record.Done)
}
