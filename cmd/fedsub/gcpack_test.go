package main

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

func countFiles(t *testing.T, dir string) (count int) {
	t.Helper()
	rig.Must(t, filepath.WalkDir(dir, func(_ string, _ fs.DirEntry, err error) error {
		count++
		return err
	}))
	return count
}

func TestGCPacksARunThatStillReadsAndResumes(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	const workers = 24
	// Rank 0 fails once all have run, and finishes in the next life if its FEDSUB_STATE is still there.
	id := r.Submit(fmt.Sprintf(`
count: %d
retries: 0
progress: ['rank (?P<said>\d+)']
command: |
  echo "rank $FEDSUB_RANK"; echo $FEDSUB_RANK >>ran
  [ $FEDSUB_RANK = 0 -a ! -e "$FEDSUB_STATE/saved" ] || exit 0
  echo >"$FEDSUB_STATE/saved"
  until [ -e gate ]; do sleep 0.05; done; echo broke; exit 1`, workers))
	r.Await(id, "all the others to finish", func(s *view.Status) bool {
		return !slices.ContainsFunc(s.Workers[1:], func(w view.Worker) bool { return w.State != record.Finished })
	})
	r.Write("gate", "")
	r.Wait(3, id)
	outputs := func() (all []string) {
		for _, command := range [][]string{{"status", "--json"}, {"logs"}, {"logs", "--rank", "0", "--tail", "1"}, {"events", "--json"}, {"report", "--format", "json", "--output", "-"}} {
			all = append(all, r.Expect(0, append(command, id)...).Stdout)
		}
		return all
	}
	run := r.Open(id)
	before, filesBefore := outputs(), countFiles(t, run.Path())
	contains(t, before[0], "broke", `"said": 7`)

	planned := r.Expect(0, "gc", "--dry-run").Stdout
	rig.Equal(t, "the files after a dry run", filesBefore, countFiles(t, run.Path()))
	done := r.Expect(0, "gc").Stdout
	filesAfter := countFiles(t, run.Path())
	freed := fmt.Sprintf(" and %d files", filesBefore-filesAfter)
	contains(t, planned, freed)
	contains(t, done, freed, "packed into one file")
	if filesAfter > 20 {
		t.Errorf("%d of %d files are left", filesAfter, filesBefore)
	}
	rig.Equal(t, "what the commands print", before, outputs())
	contains(t, r.Expect(0, "status", id).Stderr, "gc --unpack")
	contains(t, r.Expect(0, "gc").Stdout, "nothing to free")

	r.Expect(2, "gc", "--unpack")
	r.Expect(2, "gc", "--unpack", "--all", id)
	r.Expect(0, "gc", "--unpack", id)
	rig.Equal(t, "the log of rank 7", "rank 7\n", r.Read(r.Status(id).Workers[7].Attempts[0].Log))

	r.Expect(0, "gc")
	r.Expect(0, "resume", id, "--wait", "--set", fmt.Sprint("count=", workers+1))
	rig.Equal(t, "how many commands ran", workers+2, len(strings.Fields(r.Read("ran"))))

	r.Expect(0, "gc")
	r.Expect(2, "resume", id)
	if !r.Exists(run.Path("packed.zip")) {
		t.Error("a resume that was refused has unpacked the run")
	}
	r.Expect(0, "gc", "--all", id)
	if r.Exists(run.Path()) {
		t.Error("the run is left")
	}
}
