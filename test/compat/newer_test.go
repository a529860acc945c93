package compat

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// Two runs differ only in their format. Each has lost its job and has a stray one, so that what the
// old program does to the first shows what it holds back from with the second.
func TestTheOldProgramLeavesANewerRunAlone(t *testing.T) {
	t.Parallel()
	cluster := lab.Start(t)
	r := rig.OnLab(t, cluster, nil)
	old := beforeUpgrade(t, r)
	const queued = "{command: 'true', slurm: {begin: now+1hour}}"
	known, newer := r.Submit(queued), r.Submit(queued)
	run := r.Open(newer)
	raised := strings.Replace(r.Read(run.Path("run.json")), `"format": 1,`, `"format": 2,`, 1)
	rig.Must(t, os.WriteFile(run.Path("run.json"), []byte(raised), 0o600))
	strays := map[string]string{}
	for _, id := range []string{known, newer} {
		name := run.Home.JobName(id, 1)
		cluster.Run(t, "scancel", "--name", name)
		strays[id] = cluster.Run(t, "sbatch", "--parsable", "--hold", "--job-name", name, "--wrap", "true")
	}
	before := contents(t, run.Path())

	testenv.Await(t, "the old program to deal with the run of format 1", func() bool {
		rig.Mentions(t, old.Run("tick").Stderr, newer+" was written by a newer fedsub")
		swept := !strings.Contains(cluster.Run(t, "squeue", "-h", "-o", "%j"), known)
		return swept && old.Status(known).State == record.Aborted
	})
	for _, command := range [][]string{{"status", newer}, {"cancel", newer}, {"resume", newer}, {"gc", "--all", "--yes"}} {
		result := old.Run(command...)
		if result.Code == 0 || !strings.Contains(result.Stderr, "newer fedsub") {
			t.Errorf("the old %s exited %d: %s", command[0], result.Code, result.Stderr)
		}
	}

	rig.Equal(t, "the newer run's files", before, contents(t, run.Path()))
	rig.Equal(t, "the jobs in the queue", strays[newer], cluster.Run(t, "squeue", "-h", "-o", "%i"))
	r.AwaitFile(run.Agent(), run.Home.Path("active", newer+".0"))
}

// contents reads every file below a folder, by its path.
func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	rig.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = string(data)
		return err
	}))
	return files
}
