package compat

import (
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
)

func TestTheOldProgramRefusesItsRunOnlyWhileThatIsPacked(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	old := beforeUpgrade(t, r)
	id := old.Submit(`{count: 24, retries: 0, command: 'echo $FEDSUB_RANK; [ $FEDSUB_RANK != 0 -o -e mended ]'}`)
	old.Wait(3, id)
	logs := old.Expect(0, "logs", id).Stdout

	rig.Mentions(t, r.Expect(0, "gc").Stdout, "packed")
	packed := contents(t, r.Open(id).Path())
	for _, command := range [][]string{{"status", id}, {"logs", id}, {"resume", id}, {"gc", "--all", "--yes"}} {
		result := old.Run(command...)
		if result.Code == 0 || !strings.Contains(result.Stderr, "newer fedsub") {
			t.Errorf("the old %s exited %d: %s", command[0], result.Code, result.Stderr)
		}
	}
	rig.Equal(t, "the packed run's files", packed, contents(t, r.Open(id).Path()))
	rig.Equal(t, "the logs", logs, r.Expect(0, "logs", id).Stdout)

	// The run's agents are still the old program.
	r.Write("mended", "")
	r.Expect(0, "resume", id, "--wait")
	rig.Equal(t, "the attempts of rank 0", 2, len(old.Status(id).Workers[0].Attempts))
}
