//go:build linux

package survive

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

func TestCancelAndGCStopDamagedRunsByName(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"cancel", "gc"} {
		t.Run(command, func(t *testing.T) {
			parallel(t)
			s := newSite(t, patient)
			const running = "command: 'touch $FEDSUB_RUN; exec sleep 3600'\nresources: {memory: 10M}"
			const queued = "command: 'true'\nslurm: {begin: now+1hour}"
			cases := []struct {
				spec   string
				damage func(dir string)
			}{
				{running, func(dir string) { s.Truncate(dir + "/state/*.json") }},
				{running, func(dir string) { s.Truncate(dir + "/workers/main.0/*.json") }},
				{running, func(dir string) { s.Truncate(dir + "/run.json") }},
				{queued, func(dir string) { s.must(os.RemoveAll(dir + "/state")) }},
				{queued, func(dir string) { s.must(os.Remove(dir + "/workers/main.0/head.0..")) }},
				{queued, func(dir string) { s.must(os.Remove(dir + "/run.json")); s.Truncate(dir + "/state/*.json") }},
			}
			var ids []string
			for _, c := range cases {
				ids = append(ids, s.Submit(c.spec))
			}
			whole := s.Submit(queued)
			otherHomes := record.JobName("otherhom", ids[0], 1)
			spared := []string{s.Open(whole).Home.JobName(whole, 1), otherHomes}
			s.Wait(0, s.Submit("command: sbatch -H -o /dev/null -J "+otherHomes+" --wrap true\nbackend: local"))
			for i, c := range cases {
				if c.spec == running {
					s.AwaitFile(ids[i])
				}
				c.damage(filepath.Join(s.Home, "runs", ids[i]))
			}
			rig.Mentions(t, s.Expect(1, "status", ids[0]).Stderr, "is damaged", "`fedsub cancel "+ids[0]+"`")

			args := []string{command}
			if command == "cancel" {
				args = append(args, ids...)
			}
			said := s.Expect(0, args...).Stderr
			for _, id := range ids {
				rig.Mentions(t, said, "cancelled "+id+"; its jobs are gone")
			}
			left := s.squeue("Name")
			slices.Sort(left)
			slices.Sort(spared)
			rig.Equal(t, "the jobs that are left", spared, left)
			testenv.Await(t, "the last process to exit", func() bool { return len(s.Processes()) == 0 })
			rig.Equal(t, "what a tick has to say", "", s.Expect(0, "tick").Stderr)
			rig.Equal(t, "the state", record.Aborted, s.Status(ids[0]).State)

			s.Expect(0, append([]string{"gc", "--all"}, ids...)...)
			for _, id := range ids {
				if s.Exists(filepath.Join(s.Home, "runs", id)) {
					t.Errorf("%s is left", id)
				}
			}
		})
	}
}

func TestARunThatLostItsStateIsRecoveredIntoANewOne(t *testing.T) {
	parallel(t)
	s := newSite(t, patient)
	fourth := s.shut("before.4")
	s.id = s.Submit(toySpec(2, 5, "", ""))
	third := fourth.await(1).Model
	want := s.Read(third)
	s.Truncate(s.Open(s.id).Path("state", "*.json"))

	rig.Mentions(t, s.Expect(1, "resume", s.id).Stderr, "`fedsub cancel "+s.id+"`")
	rig.Mentions(t, s.Expect(0, "cancel", s.id).Stderr, "`fedsub recover "+s.id+"`")
	rig.Mentions(t, s.Expect(2, "resume", s.id).Stderr, "`fedsub recover "+s.id+"`")
	rig.Mentions(t, s.Expect(0, "status", s.id).Stdout, "aborted", "fedsub recover")
	s.Expect(0, "events", s.id)
	s.Expect(0, "tick")
	s.Expect(0, "gc", s.id)
	rig.Mentions(t, s.Expect(0, "gc", "--all", "--yes").Stderr, "keeps all its files")
	if s.Read(third) != want {
		t.Fatal("the model did not outlast ticks and gc")
	}

	first := s.shut("before.1")
	recovered := s.Expect(0, "recover", s.id)
	rig.Mentions(t, recovered.Stderr, "the model of round 3", "2 of 5 rounds to go", "not carried over")
	s.id = strings.TrimSpace(recovered.Stdout)
	got, err := toy.Read(s.Status(s.id).Model)
	s.must(err)
	rig.Equal(t, "the new run's first model", toy.Expect(toy.Everyone(2, 3)...), got)
	first.open()
	rig.Equal(t, "the new run's rounds", 2, s.Wait(0, s.id).Round)
}

func TestATickWithABareEnvironmentRebuildsTheSite(t *testing.T) {
	parallel(t)
	s := newSite(t, patient)
	s.id = s.Submit("command: 'true'\nslurm: {begin: now+1hour}")
	s.Truncate(filepath.Join(s.Home, "cache", "*", "*.json"))
	s.Wait(0, s.Submit("command: 'true'"))

	s.Truncate(filepath.Join(s.Home, "cache", "*", "*.json"))
	s.Env = append(s.Env, "PATH=/nowhere", "SLURM_CONF=")
	s.Expect(0, "tick")
	s.Expect(0, "cancel", s.id)
	if jobs := s.squeue("JobID"); len(jobs) > 0 {
		t.Errorf("jobs %v are left", jobs)
	}
}
