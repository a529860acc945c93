// Package scripts runs batch scripts under both sbatch and fedsub, and tries what fedsub adds to them.
package scripts

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

// mailer adds each subject, up to its times, to the file that the address names.
const mailer = "#!/bin/sh\necho \"${2%%,*}\" >>\"$3\"\n"

// TestScripts gives its parts one cluster, whose job ids are easy to tell from other numbers.
func TestScripts(t *testing.T) {
	mail := filepath.Join(t.TempDir(), "mail")
	rig.Must(t, os.WriteFile(mail, []byte(mailer), 0o755))
	l := lab.Start(t, "FirstJobId=47110000", "MinJobAge=3600", "MailProg="+mail)
	for _, s := range shapes {
		t.Run("as sbatch/"+s.name, func(t *testing.T) {
			t.Parallel()
			s.compare(t, l)
		})
	}
	for name, test := range additions {
		t.Run("beyond sbatch/"+name, func(t *testing.T) {
			t.Parallel()
			test(newUser(t, l))
		})
	}
}

// user has a project folder of its own, and these programs on its PATH.
type user struct {
	*rig.Rig
	lab *lab.Lab
}

var tools = map[string]string{
	// record NAME saves all that a process inherits.
	"record": `#!/bin/bash
env -0 >"$1.env"
{ hostname; pwd; umask; ulimit -a; nice; grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; } >"$1.process"`,
	// gate FILE waits for a file. It starts no process, since a signal might end that one.
	"gate": `#!/bin/bash
exec 3<> <(:)
until [ -e "$1" ]; do read -rt 0.2 -u 3; done; true`,
	// listen NAME notes the signals that it gets, until there is a file "go". It may be sourced.
	"listen": `#!/bin/bash
for signal in HUP USR1 USR2 TERM; do trap ": >got.$1.$signal" $signal; done
: >"ready.$1"
. gate go`,
}

func newUser(t *testing.T, l *lab.Lab) user {
	u := user{rig.OnLab(t, l, lab.User(t, 0)), l}
	for name, text := range tools {
		u.Write("../bin/"+name, text+"\n")
	}
	u.Env = append(u.Env, "PATH="+u.Root+"/bin:"+rig.Bin(t)+":"+os.Getenv("PATH"))
	return u
}

// slurm runs one of Slurm's commands as the user.
func (u user) slurm(args ...string) string {
	u.T.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = u.Dir, u.Env, u.Command().SysProcAttr
	out, err := cmd.CombinedOutput()
	if err != nil {
		u.T.Fatalf("%q: %v\n%s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

// job is what Slurm has on record of a job, or of an element or a component.
type job struct{ ID, State, Reason, Details string }

const jobFields = "JobArrayID:|,State:|,Reason:|,exit_code:|,Name:|,NodeList:|,NumCPUs:|,NumTasks:|,MinMemory:|,tres-per-node:|," +
	"TimeLimit:|,Partition:|,Account:|,Comment:|,Nice:|,Requeue:|,RestartCnt:|,WorkDir:"

// jobs returns the user's, in the order of their ids.
func (u user) jobs() (jobs []job) {
	u.T.Helper()
	for line := range strings.Lines(u.lab.Run(u.T, "squeue", "-h", "-r", "-t", "all", "-O", jobFields)) {
		if strings.Contains(line, u.Root+"/") {
			fields := strings.SplitN(strings.TrimSpace(line), "|", 4)
			jobs = append(jobs, job{fields[0], fields[1], fields[2], fields[3]})
		}
	}
	slices.SortFunc(jobs, func(a, b job) int { return strings.Compare(a.ID, b.ID) })
	return jobs
}

func (u user) endedJobs() (jobs []job) {
	u.T.Helper()
	testenv.Await(u.T, "the end of the jobs", func() bool {
		jobs = u.jobs()
		return len(jobs) > 0 && !slices.ContainsFunc(jobs, func(j job) bool { return strings.HasSuffix(j.State, "ING") })
	})
	return jobs
}

// awaitPending waits until the user's last job pends for a reason, and returns its id.
func (u user) awaitPending(reason string) (id string) {
	u.T.Helper()
	testenv.Await(u.T, "a job that pends with "+reason, func() bool {
		jobs := u.jobs()
		if len(jobs) == 0 {
			return false
		}
		last := jobs[len(jobs)-1]
		id = last.ID
		return last.Reason == reason
	})
	return id
}

// words returns those of a file, sorted.
func (u user) words(name string) []string {
	return slices.Sorted(slices.Values(strings.Fields(u.Read(name))))
}
