package batch

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

// odd has what a shell, sbatch or a multi-prog file would act on.
const odd = `a b'c"d %j%t %% $HOME $(touch ran) ` + "`touch ran`" + ` ;#*,= é日本`

func TestWhatACommandSees(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig.Rig) {
		r.Write("specs/work/.keep", "")
		rig.Must(t, os.Chmod(r.Path("specs/work"), 0o777))
		spec := r.Write("specs/job.yaml", `
name: looks
count: 2
workdir: work
setup: |
  greet() { echo "hello $1"; }
  export LOADED=$(greet "$OWN")
env: {OWN: spec, RATE: 0.010, FLAG: yes, BOTH: spec}
command: |
  [[ -d $FEDSUB_STATE && -n $FEDSUB_ANNOUNCE && -z $FEDSUB_ROUND$FEDSUB_PEERS ]] || exit 9
  echo "$FEDSUB_RUN $FEDSUB_GROUP $FEDSUB_RANK/$FEDSUB_WORLD_SIZE #$FEDSUB_ATTEMPT $FEDSUB_BACKEND" >>who
  echo "$FROZEN,$BOTH,$LOADED,$RATE,$FLAG,$VAST_API_KEY" >>variables
  echo out; echo err >&2`)
		const key = "0123456789abcdef-not-a-real-key"
		env := r.Env
		r.Env = append(slices.Clone(env), "FROZEN=at submit", "BOTH=shell", "VAST_API_KEY="+key)
		id := strings.TrimSuffix(r.Expect(0, "submit", spec).Stdout, "\n")
		r.Env = env
		s := r.Wait(0, "looks")
		backend := filepath.Base(t.Name())
		rig.Equal(t, "who", []string{id + " main 0/2 #1 " + backend, id + " main 1/2 #1 " + backend}, lines(r, "specs/work/who"))
		rig.Equal(t, "the variables", strings.Repeat("at submit,spec,hello spec,0.010,yes,\n", 2), r.Read("specs/work/variables"))
		a := s.Workers[1].Attempts[0]
		rig.Equal(t, "the log", "out\nerr\n", r.Read(a.Log))
		rig.Equal(t, "the exit code", new(0), a.ExitCode)
		if a.ID == "" || a.Host == "" || a.PID == 0 || a.End == nil || !a.End.After(a.Start) {
			t.Errorf("the attempt is incomplete: %s", asJSON(a))
		}
		rig.Must(t, filepath.WalkDir(r.Home, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && entry.Name() != "fedsub" && strings.Contains(r.Read(path), key) {
				t.Errorf("the key is in %s", path)
			}
			return nil
		}))
	})
}

func TestOddTextArrivesUnchanged(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig.Rig) {
		r.Home = filepath.Join(r.Root, "home "+odd)
		r.Env = append(r.Env, "FEDSUB_HOME="+r.Home, "FROZEN="+odd+"\n")
		r.Configure(rig.SlowBeats + "storage: " + asJSON(filepath.Join(r.Root, `storage \`+odd)))
		dir := `folder \` + odd
		r.Write(dir+"/"+odd, "#!/bin/sh\nprintf '%s|' \"$PWD\" \"$FROZEN\" \"$OWN\" \"$@\" >seen.$FEDSUB_RANK\nexec toy\n")
		rig.Must(t, os.Chmod(r.Path(dir), 0o777))
		args := slices.Concat([]string{odd, "", "-x", "two\nlines\\"}, slices.Repeat([]string{"many"}, 200))
		spec := r.Write(dir+"/spec "+odd+".json", asJSON(map[string]any{
			"count": 2, "command": append([]string{"./" + odd}, args...), "env": map[string]string{"OWN": "\t" + odd},
			"federate": map[string]any{"rounds": 2},
		}))
		id := strings.TrimSpace(r.Expect(0, "submit", spec, "--wait").Stdout)
		r.CheckModel(r.Status(id), toy.Everyone(2, 2))
		rig.Equal(t, "what arrived", strings.Join(slices.Concat([]string{r.Path(dir), odd + "\n", "\t" + odd}, args), "|")+"|", r.Read(dir+"/seen.1"))

		id = strings.TrimSpace(r.Expect(0, "submit", "--wait", "--name", odd, "--set", "env.OWN=a, b=c", "--", "sh", "-c", `printf '%s|' "$OWN" "$@"`, "sh", odd, "--wait", "--", "").Stdout)
		s := r.Status(odd)
		rig.Equal(t, "the run of that name", id, s.ID)
		rig.Equal(t, "the arguments", "a, b=c|"+odd+"|--wait|--||", r.Read(s.Workers[0].Attempts[0].Log))
		rig.Must(t, filepath.WalkDir(r.Root, func(path string, _ fs.DirEntry, _ error) error {
			if filepath.Base(path) == "ran" {
				t.Errorf("text was run, and made %s", path)
			}
			return nil
		}))
	})
}

func TestNoProcessOutlivesItsCommand(t *testing.T) {
	testenv.Need(t, "/proc/self/exe") // which is where a rig finds its processes
	everywhere(t, func(t *testing.T, r *rig.Rig) {
		const strays = `sleep 600 & (trap '' TERM; touch deaf.$FEDSUB_RUN; sleep 600) & ./gate deaf.$FEDSUB_RUN; `
		failed, finished := r.Submit("retries: 0\ncommand: "+strays+"exit 7"), r.Submit("command: "+strays+"true")
		r.Wait(0, finished)
		s := r.Wait(3, failed)
		rig.Equal(t, "the exit code", new(7), s.Workers[0].Attempts[0].ExitCode)
		rig.Mentions(t, s.Reason, "code 7")
		for _, pid := range r.Processes() {
			t.Errorf("process %d is left: %q", pid, r.Read(filepath.Join("/proc", asJSON(pid), "cmdline")))
		}
	})
}

func TestWhyACommandFailed(t *testing.T) {
	t.Parallel()
	for spec, want := range map[string]string{
		"command: [no-such-program]":                      "no-such-program",
		"command: [./job.yaml/x]":                         "job.yaml/x",
		"command: kill -SEGV $$":                          "SEGV",
		"command: kill -KILL $$":                          "KILL",
		"command: kill -TERM $$":                          "TERM",
		"setup: \"false\\ntrue\"\ncommand: touch started": "setup failed",
		"setup: exit 0\ncommand: touch started":           "setup",
	} {
		t.Run(spec, func(t *testing.T) {
			r := rig.Local(t)
			s := r.Wait(3, r.Submit("retries: 0\n"+spec))
			rig.Mentions(t, s.Reason+r.Read(s.Workers[0].Attempts[0].Log), want)
			rig.Equal(t, "the workers", []string{"main.0 errored: failed"}, outcomes(s))
			rig.Equal(t, "the command ran without its setup", false, r.Exists("started"))
		})
	}
}

func TestLeavingWaitLeavesTheRun(t *testing.T) {
	r := rig.Local(t)
	cmd := r.Command("submit", "--wait", "--name", "kept", "--", "sh", "-c", "touch started; ./gate go")
	cmd.SysProcAttr.Setpgid = true
	rig.Must(t, cmd.Start())
	r.AwaitFile("started")
	rig.Must(t, syscall.Kill(-cmd.Process.Pid, syscall.SIGINT)) // as a terminal sends Ctrl-C
	if cmd.Wait() == nil {
		t.Error("an interrupted wait reports success")
	}
	r.Expect(5, "wait", "kep", "--timeout", "200ms")
	rig.Equal(t, "the state", record.Running, r.Status("kept").State)
	r.Write("go", "")
	rig.Equal(t, "the workers", []string{"main.0 finished: done"}, outcomes(r.Wait(0, "kept")))
}

func TestBadSpecSubmitsNothing(t *testing.T) {
	r := rig.Local(t)
	result := r.Expect(2, "submit", r.Write("job.yaml", "command: touch ran\ncuont: 2\nresources: {memory: lots}\n"))
	rig.Mentions(t, result.Stderr, "job.yaml:2", "did you mean", "count", "job.yaml:3", "memory")
	rig.Mentions(t, r.Expect(2, "submit", "--backend", "slurm", "--", "true").Stderr, "sbatch")
	rig.Equal(t, "standard output", "", result.Stdout)
	rig.Equal(t, "a home was made", false, r.Exists(r.Home))
}

func TestRunOutlivesTheProgramThatSubmittedIt(t *testing.T) {
	r := rig.Local(t)
	// As with `go run`, or an upgrade.
	submit := r.Command()
	submit.Path, submit.Args = "/bin/sh", []string{"sh", "-c", `cp "$(command -v fedsub)" . && ./fedsub submit job.yaml && rm fedsub && touch go`}
	r.Write("job.yaml", "groups: {first: {command: ./gate go}, second: {after: [first], command: 'true'}}")
	id, err := submit.Output()
	rig.Must(t, err)
	unattended(r, strings.TrimSpace(string(id)), record.Finished)
}
