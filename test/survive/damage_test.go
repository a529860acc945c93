//go:build linux

package survive

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

// flip changes one of a file's last bytes in place. In a weight file that leaves a plausible value.
func flip(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	b := []byte{0}
	if _, err := file.ReadAt(b, info.Size()-2); err != nil {
		return err
	}
	_, err = file.WriteAt([]byte{b[0] ^ 0x40}, info.Size()-2)
	return err
}

func TestDamagedCheckpointFallsBack(t *testing.T) {
	t.Parallel()
	model := func(m *record.Model) string { return m.File }
	optimizer := func(m *record.Model) string { return m.Optimizer }
	cut := func(path string) error { return os.Truncate(path, 20) }
	for _, c := range []struct {
		name, strategy string
		file           func(*record.Model) string
		damage         func(string) error
		stopped        bool
	}{
		{"a bit of the model in use", "fedavg", model, flip, false},
		{"the model in use cut short", "fedadam", model, cut, false},
		{"a bit of the optimizer state", "fedadam", optimizer, flip, false},
		{"the model deleted", "fedadam", model, os.Remove, true},
		{"a bit of a stopped run's model", "fedadam", model, flip, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			parallel(t)
			s := newSite(t, watchful)
			spec := toySpec(2, 5, "", "strategy: "+c.strategy)
			_, want := undisturbed(t, spec)
			fourth := s.shut("before.4")
			s.id = s.Submit(spec)
			fourth.await(1)
			if c.stopped {
				s.Expect(0, "cancel", s.id)
				s.end(4)
			}
			s.must(c.damage(s.Open(s.id).Models(c.file(s.state().Rounds.Newest()))))
			fourth.open()
			if c.stopped {
				s.Expect(0, "resume", s.id)
			}

			status := s.end(0)
			s.checkBytes(status, want)
			var commits []string
			for _, entry := range s.journal("round") {
				commits = append(commits, fmt.Sprint(entry.Round.Epoch, ":", entry.Round.Round))
			}
			if got, want := strings.Join(commits, " "), "0:0 0:1 0:2 0:3 1:3 1:4 1:5"; got != want || status.Epoch != 1 {
				t.Errorf("epochs and rounds are %s, not %s", got, want)
			}
			rig.Mentions(t, s.Expect(0, "events", s.id).Stdout, "round 3 is damaged", "fell back to round 2")
		})
	}
}

func TestDamagedUpdateIsTrainedAgain(t *testing.T) {
	parallel(t)
	s := newSite(t, patient)
	straggler := s.shut("before.2.1.1")
	s.id = s.Submit(toySpec(2, 2, "", ""))
	var updates []string
	s.await("an update", func(status *view.Status) bool {
		updates, _ = filepath.Glob(s.Open(s.id).Models(s.state().Rounds.Inbox, "*.update.*"))
		return status.Round == 1 && len(updates) == 1
	})
	s.must(flip(updates[0]))
	straggler.open()
	s.finish(2)
	rig.Mentions(t, s.Expect(0, "events", s.id).Stdout, "client 0 trains round 2 again")
}

func TestDamagedRunDoesNotStopOthers(t *testing.T) {
	parallel(t)
	s := newSite(t, patient)
	// These come first in a tick, and stay in the queue.
	var damaged []string
	for _, pattern := range []string{"run.json", "state/*.json", "state/*", "workers/main.0/head.*"} {
		id := s.Submit("name: a\ncommand: 'true'\nslurm: {begin: now+1hour}")
		damaged = append(damaged, id)
		paths, _ := filepath.Glob(s.Open(id).Path(pattern))
		if len(paths) == 0 {
			t.Fatalf("nothing matches %s", pattern)
		}
		for _, path := range paths {
			if strings.HasSuffix(pattern, ".json") {
				s.must(os.Truncate(path, 30))
			} else {
				s.must(os.Remove(path))
			}
		}
	}
	second := s.shut("before.2")
	s.id = s.Submit(toySpec(1, 3, "", ""))
	s.lose(second.await(1).Workers[0])
	second.open()

	// Only a tick over all runs can bring this one back.
	status := s.await("the good run", func(status *view.Status) bool {
		rig.Mentions(t, s.Expect(1, "tick").Stderr, damaged...)
		return status.State.Ended()
	})
	if status.State != record.Finished || status.Round != 3 {
		t.Errorf("the good run has %s at round %d", status.State, status.Round)
	}
	list := s.Run("list")
	rig.Mentions(t, list.Stdout, s.id)
	rig.Mentions(t, list.Stdout+list.Stderr, damaged[:3]...)
	for _, id := range damaged {
		rig.Mentions(t, s.Expect(1, "status", id).Stderr, "damaged")
	}
	if queued := s.squeue("JobID", "-t", "PENDING"); len(queued) != len(damaged) {
		t.Errorf("of the damaged runs' jobs, %v are left", queued)
	}
}

// snapshot describes every file under dir.
func (s *site) snapshot(dir string) map[string]string {
	files := map[string]string{}
	s.must(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			files[path] = fmt.Sprint(info.Size(), info.ModTime())
		}
		return err
	}))
	return files
}

func TestNewerFormatIsLeftAlone(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"format.json", "run.json"} {
		t.Run(file, func(t *testing.T) {
			parallel(t)
			s := newSite(t, patient)
			s.id = s.Submit(toySpec(1, 3, "slurm: {begin: now+1hour}", ""))
			dir := s.Open(s.id).Path()
			commands := [][]string{{"tick"}, {"status", s.id}, {"wait", s.id}, {"cancel", s.id}, {"resume", s.id}}
			if file == "format.json" {
				dir, commands = s.Home, append(commands, []string{"submit", "job.yaml"}, []string{"list"})
			}
			path := filepath.Join(dir, file)
			text := regexp.MustCompile(`"format": ?\d+`).ReplaceAllString(s.Read(path), `"format": 999`)
			s.must(os.WriteFile(path, []byte(text), 0))
			before := s.snapshot(dir)
			for _, args := range commands {
				rig.Mentions(t, s.Expect(1, args...).Stderr, "newer fedsub")
			}
			s.Run("gc")
			if diff := cmp.Diff(before, s.snapshot(dir)); diff != "" {
				t.Errorf("files changed (-before +after):\n%s", diff)
			}
			if agents, _ := filepath.Glob(filepath.Join(s.Home, "bin", "*", "fedsub")); len(agents) != 1 || len(s.squeue("JobID")) != 1 {
				t.Errorf("the run has agents %v and jobs %v", agents, s.squeue("JobID"))
			}
		})
	}
}

func TestBinaryReplacedInMidRun(t *testing.T) {
	parallel(t)
	s := newSite(t, patient)
	// A program ignores what follows it in its file, so this is another build.
	installed := s.Path("fedsub")
	s.lab.Run(t, "sh", "-c", `cp "$0" "$1" && echo old >>"$1"`, filepath.Join(rig.Bin(t), "fedsub"), installed)
	second := s.shut("before.2")
	submit := s.Command("submit", s.Write("job.yaml", toySpec(1, 3, "", "")))
	submit.Path = installed
	id, err := submit.Output()
	s.must(err)
	s.id = strings.TrimSpace(string(id))
	w := second.await(1).Workers[0]

	// Overwriting in place would be refused if any process still ran from that file.
	s.Write("fedsub", "#!/bin/sh\nexit 99\n")
	newer := s.Submit("command: 'true'")
	s.Wait(0, newer)
	if s.Open(newer).Build == s.Open(s.id).Build {
		t.Fatal("both runs have the same build")
	}
	s.Expect(0, "gc")
	agent, _ := s.processesOf(w)
	s.must(syscall.Kill(agent, syscall.SIGKILL))
	s.lose(second.await(2).Workers[0])
	s.Start("wait", s.id)
	second.await(3)
	second.open()
	checkCauses(t, s.finish(1).Workers[0], record.Lost, record.Lost, record.Done)
}
