// Package rig lets a test use the real fedsub program as a user would, with a home of its own.
package rig

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

// Rig is one user.
type Rig struct {
	T testing.TB
	// Root holds everything. Dir is the project folder, where commands run, and Home is FEDSUB_HOME.
	Root, Dir, Home string
	// Env is the whole environment of commands. Later entries win.
	Env []string
	// As is the account to run them as, if not the test's own.
	As *syscall.Credential
	// Program is the fedsub that commands run, if not the one in Bin.
	Program string
}

// Quick is a configuration that asks the backends often, so that tests need not wait for polls.
const Quick = "slurm: {poll_interval: 1s}\nvast: {poll_interval: 300ms}\nstop_grace: 2s\n"

// New returns a user on a machine without Slurm, with the Quick configuration. The programs
// fedsub and toy are on its PATH. When the test ends, so does whatever it left running.
func New(t testing.TB) *Rig {
	t.Helper()
	root, err := os.MkdirTemp("", "rig-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	return At(t, root, nil)
}

// OnLab returns a user of a cluster. With a nil account that is the test's own.
func OnLab(t testing.TB, l *lab.Lab, as *syscall.Credential) *Rig {
	t.Helper()
	r := At(t, l.TempDir(t), as)
	r.UseCluster(l)
	return r
}

// UseCluster gives the user Slurm's commands, which then reach that cluster.
func (r *Rig) UseCluster(l *lab.Lab) {
	r.Env = append(r.Env, l.Env()...)
	r.Env = append(r.Env, "PATH="+Bin(r.T)+":"+os.Getenv("PATH"))
}

// At is New in a given folder, such as one on a special mount.
func At(t testing.TB, root string, as *syscall.Credential) *Rig {
	t.Helper()
	r := &Rig{T: t, Root: root, Dir: filepath.Join(root, "project"), Home: filepath.Join(root, "state"), As: as}
	r.check(os.MkdirAll(r.Dir, 0o755))
	r.own(root, r.Dir)
	r.Env = []string{
		"HOME=" + root, "FEDSUB_HOME=" + r.Home, "FEDSUB_CONFIG=" + filepath.Join(root, "config.yaml"),
		"PATH=" + Bin(t) + ":" + pathWithoutSlurm(t, root), "LANG=C.UTF-8",
		// Neither may ever be left to its default, which is another host.
		"SLURM_CONF=" + os.DevNull, "VAST_URL=http://127.0.0.1:1",
	}
	// A fedsub with the race detector would start twice to set this itself.
	if options := os.Getenv("GORACE"); options != "" {
		r.Env = append(r.Env, "GORACE="+options)
	}
	r.Configure(Quick)
	t.Cleanup(func() {
		if t.Failed() {
			r.Dump()
		}
		for _, pid := range r.Processes() {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	})
	return r
}

// pathWithoutSlurm is the test's PATH, in which a folder with sbatch is replaced by links to all else there.
func pathWithoutSlurm(t testing.TB, root string) string {
	dirs := filepath.SplitList(os.Getenv("PATH"))
	for i, dir := range dirs {
		if _, err := os.Stat(filepath.Join(dir, "sbatch")); err != nil {
			continue
		}
		real, _ := filepath.EvalSymlinks(dir)
		dirs[i] = filepath.Join(Bin(t), "no-slurm"+strings.ReplaceAll(real, "/", "-"))
		if _, err := os.Stat(dirs[i]); err == nil {
			continue
		}
		staged := dirs[i] + "." + filepath.Base(root)
		entries, _ := os.ReadDir(dir)
		_ = os.Mkdir(staged, 0o755)
		for _, entry := range entries {
			if entry.Name() != "sbatch" {
				_ = os.Symlink(filepath.Join(dir, entry.Name()), filepath.Join(staged, entry.Name()))
			}
		}
		if os.Rename(staged, dirs[i]) != nil {
			_ = os.RemoveAll(staged) // another test was first
		}
	}
	return strings.Join(dirs, ":")
}

func (r *Rig) check(err error) {
	r.T.Helper()
	Must(r.T, err)
}

func (r *Rig) own(paths ...string) {
	for _, path := range paths {
		if r.As != nil {
			r.check(os.Chown(path, int(r.As.Uid), int(r.As.Gid)))
		}
	}
}

// Configure replaces the configuration.
func (r *Rig) Configure(yaml string) { r.Write("../config.yaml", yaml) }

// Path names a file in the project folder.
func (r *Rig) Path(name string) string { return filepath.Join(r.Dir, name) }

func (r *Rig) locate(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return r.Path(name)
}

// Write saves an executable file in the project folder, and returns its path.
func (r *Rig) Write(name, text string) string {
	r.T.Helper()
	path := r.Path(name)
	r.check(os.MkdirAll(filepath.Dir(path), 0o755))
	r.check(os.WriteFile(path, []byte(text), 0o755))
	r.own(path)
	return path
}

// Read returns the text of a file, by its path or its name in the project folder, or "" if it is missing.
func (r *Rig) Read(name string) string {
	data, _ := os.ReadFile(r.locate(name))
	return string(data)
}

// Exists reports whether there is such a file, by its path or its name in the project folder.
func (r *Rig) Exists(name string) bool {
	_, err := os.Stat(r.locate(name))
	return err == nil
}

// AwaitFile waits until each of the files Exists.
func (r *Rig) AwaitFile(names ...string) {
	r.T.Helper()
	for _, name := range names {
		testenv.Await(r.T, name, func() bool { return r.Exists(name) })
	}
}

// Command returns a fedsub command that has not been started.
func (r *Rig) Command(args ...string) *exec.Cmd {
	program := r.Program
	if program == "" {
		program = filepath.Join(Bin(r.T), "fedsub")
	}
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = r.Dir, r.Env, &syscall.SysProcAttr{Credential: r.As}
	return cmd
}

// Start starts fedsub in the background, until the test ends at the latest.
func (r *Rig) Start(args ...string) *exec.Cmd {
	r.T.Helper()
	cmd := r.Command(args...)
	r.check(cmd.Start())
	r.T.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return cmd
}

// Result is what a command did.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Run runs fedsub to its end.
func (r *Rig) Run(args ...string) Result {
	r.T.Helper()
	var stdout, stderr bytes.Buffer
	cmd := r.Command(args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err, exit := cmd.Run(), new(exec.ExitError); err != nil && !errors.As(err, &exit) {
		r.T.Fatal(err)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Expect runs fedsub, and ends the test unless it exits with that code.
func (r *Rig) Expect(code int, args ...string) Result {
	r.T.Helper()
	result := r.Run(args...)
	if result.Code != code {
		r.T.Fatalf("fedsub %s exited %d, not %d\n%s%s", strings.Join(args, " "), result.Code, code, result.Stdout, result.Stderr)
	}
	return result
}

// Submit submits a spec, and returns the run's id.
func (r *Rig) Submit(spec string, flags ...string) string {
	r.T.Helper()
	path := r.Write("job.yaml", spec)
	return strings.TrimSpace(r.Expect(0, append([]string{"submit", path}, flags...)...).Stdout)
}

// Wait runs `fedsub wait`, expects that exit code, and returns the final status.
func (r *Rig) Wait(code int, id string) *view.Status {
	r.T.Helper()
	r.Expect(code, "wait", id, "--timeout", "4m")
	return r.Status(id)
}

// Status runs `fedsub status --json`.
func (r *Rig) Status(id string) *view.Status {
	r.T.Helper()
	var status view.Status
	r.check(json.Unmarshal([]byte(r.Expect(0, "status", id, "--json").Stdout), &status))
	return &status
}

// Open opens a run in this process, which neither ticks nor changes anything.
func (r *Rig) Open(id string) *store.Run {
	r.T.Helper()
	home, err := store.Open(sys.Real(), r.Home)
	r.check(err)
	run, err := home.Run(id)
	r.check(err)
	return run
}

// Await watches a run, with no fedsub process, until its status meets the condition.
func (r *Rig) Await(id, what string, done func(*view.Status) bool) (status *view.Status) {
	r.T.Helper()
	run := r.Open(id)
	testenv.Await(r.T, what, func() bool {
		var err error
		status, err = view.Read(run)
		if err != nil {
			return false
		}
		met := done(status)
		if !met && status.State.Ended() && !status.Cleaning {
			r.T.Fatalf("waiting for %s, but the run has %s: %s", what, status.State, status.Reason)
		}
		return met
	})
	return status
}

// Ended is a condition for Await.
func Ended(s *view.Status) bool { return s.State.Ended() }

// CheckModel compares a toy run's model with the one that these rounds must give.
func (r *Rig) CheckModel(s *view.Status, rounds [][]int) {
	r.T.Helper()
	got, err := toy.Read(s.Model)
	r.check(err)
	if diff := cmp.Diff(toy.Expect(rounds...), got[:toy.Size]); diff != "" {
		r.T.Errorf("the model after round %d (-want +got):\n%s", s.Round, diff)
	}
}

// Dump logs every run's journal, attempts and logs. A failed test does so by itself.
func (r *Rig) Dump() {
	home, err := store.Open(sys.Real(), r.Home)
	if err != nil {
		return
	}
	ids, _ := home.Runs()
	for _, id := range ids[:min(len(ids), 3)] {
		var b strings.Builder
		if run, err := home.Run(id); err == nil {
			if status, err := view.Read(run); err == nil {
				v, _ := run.State().Read()
				entries, _ := run.Journal(v.Value)
				for _, entry := range entries[max(len(entries)-40, 0):] {
					b.WriteString(entry.Time.Format("15:04:05.000 ") + entry.Kind + ": " + entry.Text + "\n")
				}
				jobs, _ := json.Marshal(v.Value.Jobs)
				b.WriteString("now " + string(status.State) + ": " + status.Reason + "\njobs " + string(jobs) + "\n")
				for _, w := range status.Workers[:min(len(status.Workers), 8)] {
					for _, a := range w.Attempts[max(len(w.Attempts)-4, 0):] {
						b.WriteString(w.String() + " #" + strconv.Itoa(a.Number) + " on " + a.Host + " " + string(a.Cause) + " " + a.Reason + "\n" + tail(r.Read(a.Log)))
					}
				}
			}
		}
		logs, _ := filepath.Glob(home.Path("runs", id, "jobs", "*", "job.log"))
		for _, path := range logs {
			b.WriteString(tail(r.Read(path)))
		}
		r.T.Logf("run %s:\n%s", id, b.String())
	}
}

func tail(text string) string { return text[max(len(text)-600, 0):] }

// KillAll is the death of the login node.
func (r *Rig) KillAll() {
	testenv.Await(r.T, "every process to die", func() bool {
		pids := r.Processes()
		for _, pid := range pids {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		return len(pids) == 0
	})
}
