//go:build linux

package survive

import (
	"bytes"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for timers, so more run at once than there are cores. -parallel still wins.
	_ = flag.Set("test.parallel", "12")
	rig.Main(m)
}

// Configurations. With watchful, a silent worker is given up on soon and successors are queued
// early, and a process may still be starved of the CPU for ten seconds. With patient, neither
// happens within a test.
const (
	watchful = rig.Quick + "heartbeat_timeout: 12s\n"
	patient  = rig.Quick + "heartbeat_timeout: 30m\n"
)

// site is an unprivileged user of a cluster of the test's own, and the run that the test is about.
type site struct {
	*rig.Rig
	t   *testing.T
	lab *lab.Lab
	id  string
}

// parallel comes first in every test that does anything.
func parallel(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("takes too long for -short")
	}
	testenv.Root(t)
	testenv.Need(t, "flock", "cksum")
	rig.Bin(t)
	t.Parallel()
}

// hook runs before and after each task of the toy. It notes the task, and waits at its gates.
const hook = `#!/bin/sh
[ "$1" = after ] || [ -z "$FEDSUB_PARAMS" ] || echo "$FEDSUB_ROUND $FEDSUB_CLIENT $(cksum <"$FEDSUB_PARAMS")" >>tasks
for gate in "gate.$1.$FEDSUB_ROUND" "gate.$1.$FEDSUB_ROUND.$FEDSUB_RANK.$FEDSUB_ATTEMPT"; do
	[ -e "$gate" ] || continue
	: >"$gate@$FEDSUB_RANK.$FEDSUB_ATTEMPT"
	flock -s "$gate" true
done
`

func newSite(t *testing.T, config string, slurmConf ...string) *site {
	t.Helper()
	l := lab.Start(t, slurmConf...)
	s := &site{Rig: rig.OnLab(t, l, lab.User(t, 0)), t: t, lab: l}
	s.Configure(config)
	s.Write("hook", hook)
	s.Env = append(s.Env, "TOY_BEFORE=./hook before", "TOY_AFTER=./hook after")
	return s
}

func (s *site) must(err error) {
	s.t.Helper()
	rig.Must(s.t, err)
}

// toySpec is a federated run with further keys at the top and under federate.
func toySpec(workers, rounds int, top, federate string) string {
	return fmt.Sprintf("name: toy\ncommand: [toy]\nretries: 0\ncount: %d\n%s\nfederate: {rounds: %d, %s}\n", workers, top, rounds, federate)
}

// gate holds tasks back. Its name is WHEN.ROUND or WHEN.ROUND.RANK.ATTEMPT, where WHEN is before or after.
type gate struct {
	s    *site
	file *os.File
}

func (s *site) shut(name string) gate {
	s.t.Helper()
	file, err := os.Open(s.Write("gate."+name, ""))
	s.must(err)
	s.t.Cleanup(func() { file.Close() })
	s.must(syscall.Flock(int(file.Fd()), syscall.LOCK_EX))
	return gate{s, file}
}

func (g gate) open() { g.s.must(syscall.Flock(int(g.file.Fd()), syscall.LOCK_UN)) }

// reached reports whether an attempt has come to the gate.
func (g gate) reached(rank, attempt int) bool {
	return g.s.Exists(fmt.Sprintf("%s@%d.%d", g.file.Name(), rank, attempt))
}

// await waits until every worker has a live attempt at the gate, with that number or a later one.
func (g gate) await(attempt int) *view.Status {
	g.s.t.Helper()
	return g.s.await(fmt.Sprintf("attempt %d at %s", attempt, filepath.Base(g.file.Name())), func(status *view.Status) bool {
		return !slices.ContainsFunc(status.Workers, func(w view.Worker) bool {
			return w.State != record.Running || len(w.Attempts) < attempt || !g.reached(w.Rank, len(w.Attempts))
		})
	})
}

// await watches the run with nobody on the login node, unless the test has put someone there.
func (s *site) await(what string, done func(*view.Status) bool) *view.Status {
	s.t.Helper()
	return s.Await(s.id, what, func(status *view.Status) bool {
		met := done(status)
		if !met && status.State.Ended() {
			s.t.Fatalf("waiting for %s, but the run has %s: %s", what, status.State, status.Reason)
		}
		return met
	})
}

func (s *site) state() *record.State {
	s.t.Helper()
	v, err := s.Open(s.id).State().Read()
	s.must(err)
	return v.Value
}

func (s *site) journal(kind string) []record.Entry {
	s.t.Helper()
	entries, err := s.Open(s.id).Journal(s.state())
	s.must(err)
	return slices.DeleteFunc(entries, func(e record.Entry) bool { return e.Kind != kind })
}

// squeue lists a field of the user's jobs. With no filter those are the live ones.
func (s *site) squeue(field string, filter ...string) []string {
	s.t.Helper()
	return strings.Fields(s.lab.Run(s.t, append([]string{"squeue", "-h", "-u", fmt.Sprint(s.As.Uid), "-O", field + ":"}, filter...)...))
}

// successor waits until Slurm has a released job that follows the given one, and returns its id.
func (s *site) successor(job string) (id string) {
	s.t.Helper()
	s.await("a successor to job "+job, func(*view.Status) bool {
		for _, next := range s.state().Jobs {
			if next.AfterID == job && next.Released {
				id = next.ID
			}
		}
		return id != ""
	})
	if got := s.squeue("Dependency", "-j", id); len(got) != 1 || !strings.HasPrefix(got[0], "afterany:"+job) {
		s.t.Fatalf("job %s waits for %q, not for job %s", id, got, job)
	}
	return id
}

// end lets the run end by itself, then expects `fedsub wait` to exit with code and leave nothing behind.
func (s *site) end(code int) *view.Status {
	s.t.Helper()
	s.await("the end", rig.Ended)
	status := s.Wait(code, s.id)
	s.checkNothingLeft()
	return status
}

// finish is end for a toy run with fedavg, in which every client must have had its part in every round.
func (s *site) finish(clients int) *view.Status {
	s.t.Helper()
	status := s.end(0)
	s.CheckModel(status, toy.Everyone(clients, status.Rounds))
	s.checkRounds(status, clients)
	return status
}

// checkRounds checks that the rounds of a run that never fell back committed once each, whole and in order.
func (s *site) checkRounds(status *view.Status, clients int) {
	s.t.Helper()
	entries := s.journal("round")
	if len(entries) != status.Rounds+1 || status.Epoch != 0 {
		s.t.Errorf("%d commits up to epoch %d, for a first model and %d rounds", len(entries), status.Epoch, status.Rounds)
	}
	for i, entry := range entries {
		if entry.Round.Round != i || i > 0 && len(entry.Round.Clients) != clients {
			s.t.Errorf("commit %d is of round %d, with %d clients", i, entry.Round.Round, len(entry.Round.Clients))
		}
	}
}

// tasks returns the rounds of the tasks that were begun, with the checksum of each one's model.
func (s *site) tasks() map[string][]string {
	sums := map[string][]string{}
	for line := range strings.Lines(s.Read("tasks")) {
		if fields := strings.Fields(line); len(fields) == 4 {
			sums[fields[0]] = append(sums[fields[0]], fields[2])
		}
	}
	return sums
}

// undisturbed runs a spec locally, for another user, and returns that user and the final model.
func undisturbed(t *testing.T, spec string) (*site, []byte) {
	t.Helper()
	s := &site{Rig: rig.New(t), t: t}
	s.Write("hook", hook)
	s.Env = append(s.Env, "TOY_BEFORE=./hook before")
	model, err := os.ReadFile(s.Wait(0, s.Submit(spec)).Model)
	s.must(err)
	return s, model
}

func (s *site) checkBytes(status *view.Status, want []byte) {
	s.t.Helper()
	got, err := os.ReadFile(status.Model)
	s.must(err)
	if !bytes.Equal(got, want) {
		s.t.Errorf("the model of round %d differs from an undisturbed run's", status.Round)
	}
}

// checkCauses compares why a worker's attempts ended.
func checkCauses(t *testing.T, w view.Worker, want ...record.Cause) {
	t.Helper()
	var got []record.Cause
	for _, a := range w.Attempts {
		got = append(got, a.Cause)
	}
	rig.Equal(t, "the attempts of "+w.String(), want, got)
}

func last(w view.Worker) view.Attempt { return w.Attempts[len(w.Attempts)-1] }

// checkNothingLeft looks for jobs, processes and passing files of a run that has been cleaned up.
func (s *site) checkNothingLeft() {
	s.t.Helper()
	if jobs := s.squeue("JobID"); len(jobs) > 0 {
		s.t.Errorf("jobs %v are left", jobs)
	}
	testenv.Await(s.t, "the last process to exit", func() bool { return len(s.Processes()) == 0 })
	run, wanted := s.Open(s.id), map[string]bool{}
	if rounds := s.state().Rounds; rounds != nil {
		wanted[rounds.Inbox] = true
		for _, model := range rounds.Models {
			wanted[model.File], wanted[model.Optimizer] = true, true
		}
	}
	s.must(filepath.WalkDir(s.Home, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		switch dir, name := filepath.Dir(path), entry.Name(); {
		case strings.HasSuffix(name, ".tmp"), dir == run.Data("work"), dir == run.Home.Path("active"), dir == run.Models() && !wanted[name]:
			s.t.Errorf("%s is left", path)
		case strings.HasPrefix(name, "head.") && strings.HasPrefix(dir, run.Path()):
			if names, _ := run.Home.FS.List(dir); len(names) > 2 {
				s.t.Errorf("%s holds more than a head and a value: %v", dir, names)
			}
		}
		return nil
	}))
}

// process is one of the user's processes, as this machine sees it.
type process struct {
	pid int
	// inner is its number on its own node.
	inner string
	args  []string
}

// find lists the fedsub processes with a command: agent (a supervisor), worker (an agent), wait or tick.
func (s *site) find(command string) (found []process) {
	for _, pid := range s.Processes() {
		args := strings.Split(strings.TrimRight(s.Read(fmt.Sprintf("/proc/%d/cmdline", pid)), "\x00"), "\x00")
		_, numbers, _ := strings.Cut(s.Read(fmt.Sprintf("/proc/%d/status", pid)), "NSpid:")
		numbers, _, _ = strings.Cut(numbers, "\n")
		if fields := strings.Fields(numbers); len(args) > 1 && filepath.Base(args[0]) == "fedsub" && args[1] == command && len(fields) > 0 {
			found = append(found, process{pid, fields[len(fields)-1], args})
		}
	}
	return found
}

// processesOf returns the agent and the supervisor of a worker's live attempt.
func (s *site) processesOf(w view.Worker) (agent, supervisor int) {
	s.t.Helper()
	for _, p := range s.find("worker") {
		if p.args[3] == s.id && p.args[6] == fmt.Sprint(w.Rank) && p.inner == fmt.Sprint(last(w).PID) {
			_, parent, _ := strings.Cut(s.Read(fmt.Sprintf("/proc/%d/status", p.pid)), "PPid:")
			_, err := fmt.Sscan(parent, &supervisor)
			s.must(err)
			return p.pid, supervisor
		}
	}
	s.t.Fatalf("%s has no agent", w)
	return 0, 0
}

// lose kills a worker's supervisor, which takes its agent and its command along.
func (s *site) lose(w view.Worker) {
	s.t.Helper()
	_, supervisor := s.processesOf(w)
	s.must(syscall.Kill(supervisor, syscall.SIGKILL))
}
