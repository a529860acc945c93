package slurm

import (
	"testing"
	"time"
)

func TestCleanEnv(t *testing.T) {
	keep := []string{"SLURM_CONF=/x", "SLURM_CONF_SERVER=ctl", "PATH=/bin", "MY_SLURM_X=1", "CUDA_HOME=/cuda"}
	drop := []string{"SLURM_JOB_ID=1", "SLURMD_NODENAME=a1", "SBATCH_WAIT=1", "SQUEUE_NAMES=x", "SRUN_CPUS_PER_TASK=2", "CUDA_VISIBLE_DEVICES=0"}
	equal(t, "environment", keep, CleanEnv(append(drop, keep...)))
}

func TestParseTime(t *testing.T) {
	for text, want := range map[string]string{
		"90": "90m", "1:30": "90s", "1:30:00": "90m", "2-3": "51h", "2-3:04": "51h4m", "1-00:00:05": "24h5s", "0": "0s", "UNLIMITED": "0s",
	} {
		duration, _ := time.ParseDuration(want)
		if got, err := ParseTime(text); err != nil || got != duration {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "1h", "-5", "1:2:3:4", "1-", "99999-0", "99999999999999999999"} {
		if got, err := ParseTime(text); err == nil {
			t.Errorf("%q read as %v", text, got)
		}
	}
}

func TestComponentsFoldIntoOneJob(t *testing.T) {
	for rows, want := range map[string]string{
		"5+1|COMPLETING|b\n5+0|COMPLETED|a": "5 COMPLETING 0:0 a,b",
		"5+0|CANCELLED|a\n5+1|NODE_FAIL|b":  "5 NODE_FAIL 0:0 a,b (ended)",
		"5+0|FAILED|a\n5+1|A_NEW_STATE|b":   "5 A_NEW_STATE 0:0 a,b",
	} {
		equal(t, rows, []string{want}, describeJobs(parseJobs(rows, []string{"JobID", "State", "NodeList"}, "")))
	}
}

func TestOnlyJobIDsReachACommand(t *testing.T) {
	c := replay(t, "scancel", "", "", 0)
	for _, id := range []JobID{"", "--me", "1 2", "1;", "1;-x"} {
		if err := c.Cancel(t.Context(), "7", id); err == nil {
			t.Errorf("%q was passed on", id)
		}
	}
	if err := c.Cancel(t.Context(), "7", "8;alpha"); err != nil {
		t.Error(err)
	}
}
