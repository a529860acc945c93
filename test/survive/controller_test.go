//go:build linux

package survive

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestTrainingGoesOnWithoutTheController(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name          string
		fail, recover func(*lab.Lab, testing.TB)
	}{
		{"down", (*lab.Lab).StopCtl, (*lab.Lab).StartCtl},
		{"frozen", (*lab.Lab).Freeze, (*lab.Lab).Thaw},
	} {
		t.Run(c.name, func(t *testing.T) {
			parallel(t)
			s := newSite(t, watchful)
			second, fifth := s.shut("before.2"), s.shut("before.5")
			s.id = s.Submit(toySpec(3, 5, spread, ""))
			s.successor(last(second.await(1).Workers[0]).ID)
			c.fail(s.lab, t)
			s.Start("wait", s.id)
			s.await("word of the trouble", func(status *view.Status) bool { return len(status.Troubles) > 0 })
			rig.Mentions(t, s.Expect(0, "status", s.id).Stdout, "Slurm cannot be reached")
			second.open()
			fifth.await(1)
			c.recover(s.lab, t)
			s.await("the trouble to pass", func(status *view.Status) bool { return len(status.Troubles) == 0 })
			fifth.open()

			for _, w := range s.finish(3).Workers {
				checkCauses(t, w, record.Done)
			}
			if jobs := s.squeue("JobID", "-t", "all"); len(jobs) != 2 {
				t.Errorf("Slurm has had jobs %v; want one and its successor", jobs)
			}
		})
	}
}

// A frozen controller fails an sbatch, and carries it out when it wakes.
func TestSubmitThatTimesOutRunsOnce(t *testing.T) {
	parallel(t)
	s := newSite(t, patient)
	sbatch, err := exec.LookPath("sbatch")
	s.must(err)
	s.Write("bin/sbatch", fmt.Sprintf("#!/bin/sh\n(cd '%s' && : >asked && flock -s gate.sbatch true)\nexec '%s' \"$@\"\n", s.Dir, sbatch))
	s.Env = append(s.Env, "PATH="+s.Path("bin")+":"+rig.Bin(t)+":"+os.Getenv("PATH"))
	request := s.shut("sbatch")
	var id strings.Builder
	submit := s.Command("submit", s.Write("job.yaml", "command: echo ran >>runs\nretries: 0"))
	submit.Stdout = &id
	s.must(submit.Start())
	s.AwaitFile("asked")
	s.lab.Freeze(t)
	request.open()
	s.must(submit.Wait())
	s.id = strings.TrimSpace(id.String())
	rig.Mentions(t, s.Status(s.id).Reason, "no clear answer")
	s.lab.Thaw(t)
	testenv.Await(t, "the late job", func() bool { return slices.Equal(s.squeue("State"), []string{"PENDING"}) })

	s.Wait(0, s.id)
	s.checkNothingLeft()
	if jobs, runs := s.squeue("JobID", "-t", "all"), s.Read("runs"); len(jobs) != 1 || runs != "ran\n" {
		t.Errorf("jobs %v wrote %q", jobs, runs)
	}
}
