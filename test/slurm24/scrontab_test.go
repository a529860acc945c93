package slurm24

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/manage/cron"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

func cronStatus(t *testing.T, r *rig.Rig) (status cron.Status) {
	t.Helper()
	rig.Must(t, json.Unmarshal([]byte(r.Run("cron", "status", "--json").Stdout), &status))
	return status
}

// scrontab gives its jobs the user's login environment, so this user is root, who has a login shell.
func TestScrontabDrivesARun(t *testing.T) {
	testenv.Need(t, "scrontab")
	l := lab.Start(t)
	r := rig.OnLab(t, l, nil)
	const foreign = "#SCRON --time=1\n0 3 1 1 * true\n"
	l.Run(t, "scrontab", r.Write("mine", foreign))

	// Only a tick from outside can start this run, since Slurm took no jobs when it was submitted.
	l.Run(t, "scontrol", "update", "PartitionName=main", "State=DRAIN")
	id := r.Submit("command: 'true'\n")
	l.Run(t, "scontrol", "update", "PartitionName=main", "State=UP")
	if jobs := r.Status(id).Jobs; len(jobs) > 0 {
		t.Fatalf("the run did not wait: %+v", jobs)
	}

	// The entry reaches the home through a path with all that scrontab or a shell might take amiss.
	odd := filepath.Join(r.Root, `50% of 'a' "b" $HOME \\ \% #é`)
	rig.Must(t, os.Symlink(r.Root, odd))
	r.Env = append(r.Env, "FEDSUB_HOME="+filepath.Join(odd, "state"))
	for _, every := range []string{"1h", "23h", "59m", "1m"} {
		r.Expect(0, "cron", "install", "--via", "scrontab", "--every", every, "--set", "slurm.nodelist=c1")
	}
	if table := l.Run(t, "scrontab", "-l"); !strings.HasPrefix(table, foreign) || strings.Count(table, "cron tick") != 1 {
		t.Fatalf("the table:\n%s", table)
	}
	if status := r.Await(id, "the run's end", rig.Ended); status.State != "finished" {
		t.Errorf("the run %s: %s", status.State, status.Reason)
	}
	testenv.Await(t, "the tick's record", func() bool { return cronStatus(t, r).LastTick != nil })
	if status := cronStatus(t, r); status.LastTick.Host != "c1" || len(status.Problems) > 0 {
		t.Errorf("status: %+v", status)
	}

	r.Expect(0, "cron", "remove")
	rig.Equal(t, "the table", strings.TrimSpace(foreign), l.Run(t, "scrontab", "-l"))
	testenv.Await(t, "the tick's job to go", func() bool { return !strings.Contains(l.Run(t, "squeue", "-o", "%j"), "fedsub-cron-") })
}
