package batch

import (
	"fmt"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

// workstation has two GPUs, as far as the user's environment says.
func workstation(t *testing.T) *rig.Rig {
	r := rig.Local(t)
	r.Env = append(r.Env, "CUDA_VISIBLE_DEVICES=3,5")
	return r
}

func TestLocalGPUsAreHandedOut(t *testing.T) {
	r := workstation(t)
	id := r.Submit(`
count: 5
retries: 0
resources: {gpus: 1}
command: mkdir busy.$CUDA_VISIBLE_DEVICES && echo $CUDA_VISIBLE_DEVICES >>used && ./gate go && rmdir busy.$CUDA_VISIBLE_DEVICES`)
	awaitLines(r, "used", 2)
	rig.Equal(t, "the first two workers' GPUs", []string{"3", "5"}, lines(r, "used"))
	rig.Mentions(t, r.Status(id).Workers[4].Reason, "GPUs", "2")
	r.Write("go", "")
	unattended(r, id, record.Finished)
	rig.Equal(t, "the commands run", 5, len(lines(r, "used")))
}

func TestLocalRunsTakeTurnsByPriority(t *testing.T) {
	r := workstation(t)
	var ids []string
	for _, priority := range []int{0, 1, 9, 1} {
		ids = append(ids, r.Submit(fmt.Sprintf("priority: %d\nresources: {gpus: 2}\ncommand: echo %d $CUDA_VISIBLE_DEVICES >>order; ./gate go", priority, len(ids))))
	}
	r.Write("go", "")
	for _, id := range ids {
		unattended(r, id, record.Finished)
	}
	rig.Equal(t, "the order", "0 3,5\n2 3,5\n1 3,5\n3 3,5\n", r.Read("order"))
}

func TestLocalWorkersShareAGPU(t *testing.T) {
	r := workstation(t)
	id := r.Submit("count: 6\nresources: {gpus: 0.25}\ncommand: echo $CUDA_VISIBLE_DEVICES >>used; ./gate go")
	awaitLines(r, "used", 6)
	rig.Equal(t, "the GPUs", strings.Fields("3 3 3 3 5 5"), lines(r, "used"))
	r.Write("go", "")
	r.Wait(0, id)
}

func TestLocalRunThatCanNeverStart(t *testing.T) {
	r := workstation(t)
	for _, spec := range []string{"resources: {gpus: 3}", "resources: {gpus: 1}\ncount: 3\ngang: all", "resources: {gpus: 1}\ncount: 3\nfederate: {rounds: 1}"} {
		rig.Mentions(t, r.Expect(2, "submit", r.Write("job.yaml", "command: toy\n"+spec)).Stderr, "3 GPUs", "has 2")
	}
}

func TestLocalSaysSo(t *testing.T) {
	r := rig.Local(t)
	r.Env = append(r.Env, "CUDA_VISIBLE_DEVICES=")
	rig.Mentions(t, r.Expect(0, "submit", "--wait", "--gpus", "1", "--", "true").Stderr, "running locally", "without GPUs")
}
