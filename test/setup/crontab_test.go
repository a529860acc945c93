package setup

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/fedsub/fedsub/internal/manage/cron"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/vast/vasttest"
)

// privateCron gives the rig Debian's crontab, in namespaces where the machine's own tables and
// daemon are out of sight. It returns the path of that crontab. With daemon, cron runs there too.
func privateCron(r *rig.Rig, daemon bool) string {
	t := r.T
	t.Helper()
	testenv.Root(t)
	testenv.Need(t, "/usr/bin/crontab", "/usr/sbin/cron", "unshare", "nsenter")
	if exec.Command("unshare", "--mount", "--pid", "--fork", "true").Run() != nil {
		testenv.Missing(t, "needs the right to create namespaces")
	}
	script := `mount -t tmpfs -o mode=1730,gid=crontab none /var/spool/cron/crontabs
mount -t tmpfs -o mode=755 none /etc/cron.d
mount -t tmpfs -o mode=755 none /run
mount --bind /dev/null /etc/crontab
`
	if daemon {
		// cron tells a change by the folder's time in whole seconds, so it misses one in its first second.
		script += "touch -d '1 hour ago' /var/spool/cron/crontabs\n/usr/sbin/cron -f &\n"
	}
	// All of it ends when its input closes.
	holder := exec.Command("unshare", "--mount", "--pid", "--mount-proc", "--kill-child", "sh", "-ec", script+"echo ready; cat")
	holder.Stderr = os.Stderr
	input, _ := holder.StdinPipe()
	output, _ := holder.StdoutPipe()
	if err := holder.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = input.Close()
		_ = holder.Wait()
	})
	if line, err := bufio.NewReader(output).ReadString('\n'); line != "ready\n" {
		t.Fatalf("make a private cron: %v", err)
	}
	return shadow(r, "crontab", fmt.Sprintf(`exec nsenter --target %d --mount /usr/bin/crontab "$@"`, holder.Process.Pid))
}

func cronStatus(t *testing.T, r *rig.Rig) cron.Status {
	t.Helper()
	return decode[cron.Status](t, r.Expect(0, "cron", "status", "--json").Stdout)
}

// heldRun returns a run that only a tick from outside can start: its sbatch failed at submit.
func heldRun(r *rig.Rig) string {
	real, _ := exec.LookPath("sbatch")
	gate := r.Write("gate", "")
	shadow(r, "sbatch", `[ -e "$HOME/project/gate" ] && { echo 'sbatch: error: Batch job submission failed: Job queue is full' >&2; exit 1; }
exec `+real+` "$@"`)
	id := r.Submit("command: 'true'\n")
	if jobs := r.Status(id).Jobs; len(jobs) > 0 && jobs[0].ID != "" {
		r.T.Fatal("the run did not wait")
	}
	if err := os.Remove(gate); err != nil {
		r.T.Fatal(err)
	}
	return id
}

func TestCronDaemonDrivesARun(t *testing.T) {
	slow(t) // cron wakes once a minute
	l := lab.Start(t)
	r := rig.OnLab(t, l, nil)
	crontab := privateCron(r, true)
	id := heldRun(r)
	// The entry reaches the home through a path with all that cron or a shell might take amiss.
	odd := filepath.Join(r.Root, `50% of 'a' "b" $HOME \\ \% #é`)
	if err := os.Symlink(r.Root, odd); err != nil {
		t.Fatal(err)
	}
	with(r, "FEDSUB_HOME="+filepath.Join(odd, "state")).Expect(0, "cron", "install", "--every", "1m")
	testenv.Await(t, "a tick from cron", func() bool { return cronStatus(t, r).LastTick != nil })
	if s := cronStatus(t, r); s.Via != "crontab" || len(s.Problems) > 0 {
		t.Errorf("status: %+v", s)
	}
	if s := r.Await(id, "the run's end", rig.Ended); s.State != "finished" {
		t.Errorf("the run %s: %s", s.State, s.Reason)
	}
	r.Expect(0, "cron", "remove")
	if left := run(r, crontab, "-l"); left != "" {
		t.Errorf("left in the crontab: %q", left)
	}
}

func TestCrontabEditsOnlyItsOwnEntry(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	crontab := privateCron(r, false)
	const foreign = "MAILTO=me\n\n# mine\n0 3 * * * fedsub tick 100\\%\n"
	run(r, crontab, r.Write("mine", foreign))

	var homes []*rig.Rig
	var installing sync.WaitGroup
	for i := range 4 {
		home := with(r, fmt.Sprint("FEDSUB_HOME=", r.Home, i))
		homes = append(homes, home)
		installing.Go(func() { home.Run("cron", "install") })
	}
	installing.Wait()
	others := run(r, crontab, "-l")
	if !strings.HasPrefix(others, foreign) || strings.Count(others, "cron tick") != len(homes) {
		t.Fatalf("after four installs at once:\n%s", others)
	}

	r.Expect(2, "cron", "install", "--every", "90s")
	r.Expect(0, "cron", "install")
	r.Expect(0, "cron", "install", "--every", "2m")
	r.Expect(0, "cron", "install")
	own := strings.TrimPrefix(run(r, crontab, "-l"), others)
	if !strings.HasPrefix(own, "*/2 * * * * '/") || strings.Count(own, "\n") != 1 {
		t.Fatalf("the entry: %q", own)
	}
	// Another way that fails leaves this one.
	r.Expect(1, "cron", "install", "--via", "job")
	if s := cronStatus(t, r); s.Via != "crontab" || s.Every != 120 || len(s.Problems) > 0 {
		t.Errorf("status: %+v", s)
	}
	tick := func() string { return run(r, "env", "-i", "/bin/sh", "-c", strings.TrimPrefix(own, "*/2 * * * * ")) }
	r.Configure("metrics_file: project/fedsub.prom\n")
	if said := tick(); said != "" || cronStatus(t, r).LastTick == nil || r.Read("fedsub.prom") == "" {
		t.Errorf("a tick said %q, or left no trace", said)
	}
	r.Configure("stop_grace: soon\n")
	_ = exec.Command("env", "-i", "/bin/sh", "-c", strings.TrimPrefix(own, "*/2 * * * * ")).Run()
	r.Configure(rig.Quick)
	rig.Mentions(t, r.Expect(0, "cron", "status").Stdout, "the last tick failed", "stop_grace")

	run(r, crontab, r.Write("mine", others))
	rig.Mentions(t, r.Expect(1, "doctor").Stdout, "deleted or disabled", "fedsub cron install")
	r.Expect(0, "cron", "install")
	r.Expect(0, "cron", "remove")
	r.Expect(0, "cron", "remove")
	if cronStatus(t, r).Installed || run(r, crontab, "-l") != others {
		t.Errorf("after remove:\n%s", run(r, crontab, "-l"))
	}
	// An entry that has outlived its home can be removed too.
	if err := os.RemoveAll(r.Home + "0"); err != nil {
		t.Fatal(err)
	}
	for _, home := range homes {
		home.Expect(0, "cron", "remove")
	}
	if left := run(r, crontab, "-l"); left != foreign {
		t.Errorf("at the end: %q", left)
	}
}

func TestUnreadableCrontabIsNotOverwritten(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	crontab := privateCron(r, false)
	run(r, crontab, r.Write("mine", "@daily true\n"))
	real := r.Write("real", r.Read(crontab))
	shadow(r, "crontab", `[ "$1" = -l ] && { echo 'crontabs/me: fopen: Permission denied' >&2; exit 1; }; exec `+real+` "$@"`)
	rig.Mentions(t, r.Expect(1, "cron", "install", "--via", "crontab").Stderr, "Permission denied")
	if got := run(r, real, "-l"); got != "@daily true\n" || cronStatus(t, r).Installed {
		t.Errorf("the table is %q, or something is recorded", got)
	}
}

func TestInstallChecksWhatRentalsNeed(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	crontab := privateCron(r, false)
	server := serveVast(r, vasttest.Config{Offers: []vasttest.Offer{}})
	r.Env = append(r.Env, "VAST_API_KEY="+server.Key)
	rig.Mentions(t, r.Expect(0, "cron", "install").Stderr, "ticks will have no vast.ai key")
	r.Expect(0, "cron", "remove")

	r.Submit("backend: vast\ncommand: 'true'\nresources: {gpus: 1}\nburst: {budget: 1}\n")
	refusal := r.Expect(1, "cron", "install").Stderr
	if cronStatus(t, r).Installed {
		t.Error("it was installed all the same")
	}
	// The advice works as it is printed.
	_, advice, _ := strings.Cut(refusal, "where they look: ")
	advice, _, _ = strings.Cut(advice, "\n")
	run(r, "sh", "-c", advice)
	if said := r.Expect(0, "cron", "install").Stderr; said != "" {
		t.Errorf("with the key saved: %s", said)
	}
	if all := run(r, crontab, "-l") + r.Read(filepath.Join(r.Home, "cron.json")) + refusal; strings.Contains(all, server.Key) {
		t.Errorf("the key is in:\n%s", all)
	}
	rig.Mentions(t, r.Expect(1, "cron", "install", "--every", "15m").Stderr, "every 15m is too seldom", "vast.lease")
	rig.Mentions(t, with(r, "VAST_API_KEY=another").Expect(1, "cron", "install").Stderr, "another vast.ai key")
	_ = server.Close()
	rig.Mentions(t, r.Expect(1, "cron", "install").Stderr, "ticks cannot use vast.ai")
	r.Expect(0, "cron", "install", "--force")
}
