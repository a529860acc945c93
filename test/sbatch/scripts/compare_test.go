package scripts

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// shape is a script, and what its user does with it.
type shape struct {
	name string
	// script gets bash for its first line unless it has one. PROJECT stands for the folder that it is submitted from.
	script      string
	args, env   []string
	files       map[string]string
	needs       []string
	afterSubmit func(*submitter)
	// want has some text of the files that sbatch must give, so that two runs which do nothing cannot pass as equal.
	want map[string]string
	// state is that of the last job under sbatch, if not COMPLETED.
	state string
}

// submitter is a user who submits either with sbatch or with fedsub.
type submitter struct {
	user
	usesFedsub bool
	runs       []string
}

func (s *submitter) submit(args ...string) {
	s.T.Helper()
	if !s.usesFedsub {
		s.slurm(append([]string{"sbatch", "job.sbatch"}, args...)...)
		return
	}
	out := s.Expect(0, append([]string{"submit", "job.sbatch", "--"}, args...)...).Stdout
	s.runs = append(s.runs, strings.TrimSpace(out))
}

func (s shape) start(t *testing.T, l *lab.Lab, usesFedsub bool) *submitter {
	who := &submitter{user: newUser(t, l), usesFedsub: usesFedsub}
	script := strings.ReplaceAll(s.script, "PROJECT", who.Dir) + "\n"
	if !strings.HasPrefix(script, "#!") {
		script = "#!/bin/bash" + script
	}
	who.Write("job.sbatch", script)
	for name, text := range s.files {
		rig.Must(t, os.Chmod(filepath.Dir(who.Write(name, text)), 0o777))
	}
	who.Env = append(who.Env, s.env...)
	who.submit(s.args...)
	return who
}

// waitCodes are the exit codes of `fedsub wait` for the states of a run's last job.
var waitCodes = map[string]int{"COMPLETED": 0, "FAILED": 3, "TIMEOUT": 3, "CANCELLED": 4}

func (s shape) compare(t *testing.T, l *lab.Lab) {
	testenv.Need(t, s.needs...)
	plain, fedsub := s.start(t, l, false), s.start(t, l, true)
	if s.afterSubmit != nil {
		s.afterSubmit(plain)
		s.afterSubmit(fedsub)
	}
	want, state := plain.result(), cmp.Or(s.state, "COMPLETED")
	rig.Equal(t, "the state under sbatch", state, want.Jobs[len(want.Jobs)-1].State)
	for name, text := range s.want {
		got, exists := want.Files[name]
		if !exists || !strings.Contains(got, text) {
			t.Errorf("under sbatch, %s should have %q; the files are %q", name, text, want.Files)
		}
	}
	for _, run := range fedsub.runs {
		fedsub.Expect(waitCodes[state], "wait", run, "--timeout", "3m")
	}
	rig.Equal(t, "sbatch's result and fedsub's", want, fedsub.result())
}

// result is all that a script has left.
type result struct {
	Jobs  []job
	Files map[string]string
	// Variables has those of each call of record.
	Variables map[string]map[string]string
}

var (
	// differsAnyway matches the variables that differ between two runs under sbatch.
	differsAnyway = regexp.MustCompile(`^SLURM_(TASK_PID|JOB_(START|END)_TIME|STEP_LAUNCHER_PORT|SRUN_COMM_PORT)$`)
	// addedByFedsub matches the only variables that a script gains.
	addedByFedsub = regexp.MustCompile(`^FEDSUB_`)

	jobID     = regexp.MustCompile(`4711\d{4}`)
	timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+`)
)

func (u user) result() result {
	u.T.Helper()
	general := func(text string) string {
		text = strings.ReplaceAll(text, u.Root, "ROOT")
		return timestamp.ReplaceAllString(jobID.ReplaceAllString(text, "JOB"), "TIME")
	}
	r := result{Files: map[string]string{}, Variables: map[string]map[string]string{}}
	for _, j := range u.endedJobs() {
		r.Jobs = append(r.Jobs, job{ID: general(j.ID), State: j.State, Details: general(j.Details)})
	}
	rig.Must(u.T, fs.WalkDir(os.DirFS(u.Dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || entry.IsDir():
		case filepath.Ext(name) == ".env":
			r.Variables[general(name)] = variables(general(u.Read(name)))
		default:
			r.Files[general(name)] += general(u.Read(name))
		}
		return err
	}))
	return r
}

func variables(environment string) map[string]string {
	found := map[string]string{}
	for _, entry := range strings.Split(environment, "\x00") {
		name, value, _ := strings.Cut(entry, "=")
		if !differsAnyway.MatchString(name) && !addedByFedsub.MatchString(name) {
			found[name] = value
		}
	}
	return found
}
