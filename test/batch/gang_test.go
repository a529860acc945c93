package batch

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// noteMember writes down what a member of a gang sees, for checkGang.
const noteMember = `cp "$FEDSUB_PEERS" peers.$RANK; echo "$FEDSUB_GROUP.$FEDSUB_RANK $WORLD_SIZE $MASTER_ADDR:$MASTER_PORT $LOCAL_RANK $CUDA_VISIBLE_DEVICES" >member.$RANK; echo >>up`

// checkGang checks that the members agree with each other and with status, and that so many of
// them find a GPU of their own at LOCAL_RANK.
func checkGang(r *rig.Rig, s *view.Status, members []string, gpus int) {
	t := r.T
	t.Helper()
	hosts := map[string]string{}
	for _, w := range s.Workers {
		hosts[w.String()] = w.Attempts[len(w.Attempts)-1].Host
	}
	var want []string
	for _, member := range members {
		want = append(want, member+" on "+hosts[member])
	}
	masters, cards := map[string]bool{}, map[string]bool{}
	for rank, member := range members {
		var peers []struct {
			Group, Host string
			Rank        int
		}
		rig.Must(t, json.Unmarshal([]byte(r.Read(fmt.Sprint("peers.", rank))), &peers))
		var got []string
		for _, p := range peers {
			got = append(got, fmt.Sprintf("%s.%d on %s", p.Group, p.Rank, p.Host))
		}
		rig.Equal(t, "the peers of "+member, want, got)
		saw := strings.Fields(r.Read(fmt.Sprint("member.", rank)))
		rig.Equal(t, "the member and WORLD_SIZE", []string{member, strconv.Itoa(len(members))}, saw[:2])
		masters[saw[2]] = true
		if s.Backend == "slurm" {
			rig.Mentions(t, saw[2], hosts[members[0]]+":")
		}
		if len(saw) == 5 && strings.HasPrefix(member, "model") {
			visible := strings.Split(saw[4], ",")
			if index, err := strconv.Atoi(saw[3]); err == nil && index < len(visible) {
				cards[hosts[member]+":"+visible[index]] = true
			}
		}
	}
	rig.Equal(t, "distinct masters", 1, len(masters))
	rig.Equal(t, "distinct GPUs at LOCAL_RANK", gpus, len(cards))
}

func models(n int) (members []string) {
	for rank := range n {
		members = append(members, fmt.Sprint("model.", rank))
	}
	return members
}

func TestGangEndsWithItsLeader(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig.Rig) {
		r.Env = append(r.Env, "CUDA_VISIBLE_DEVICES=0,1,2,3,4,5")
		r.Write("note", noteMember)
		id := r.Submit(`
groups:
  prepare: {command: touch prepared}
  model: {gang: rl, count: 6, resources: {gpus: 1, gpu_type: a100}, command: test -e prepared && . ./note && sleep 600}
  master: {gang: rl, after: [prepare], leader: true, command: . ./note; ./gate go}`)
		awaitLines(r, "up", 7)
		r.Write("go", "")
		unattended(r, id, record.Finished)
		s := r.Wait(0, id)
		checkGang(r, s, append([]string{"master.0"}, models(6)...), 6)
		for _, outcome := range outcomes(s) {
			rig.Mentions(t, outcome, "finished: done")
		}
	})
}

func TestGangRestartsTogether(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig.Rig) {
		// At first one member finishes, one fails and one goes on.
		id := r.Submit(`
gang: all
count: 3
retries: 1
command: |
  touch up.$FEDSUB_ATTEMPT.$RANK
  for rank in 0 1 2; do ./gate up.$FEDSUB_ATTEMPT.$rank; done
  case $FEDSUB_ATTEMPT.$RANK in 1.1) exit 9;; 1.2) sleep 600;; esac`)
		s := unattended(r, id, record.Finished)
		rig.Equal(t, "the workers", []string{"main.0 finished: done done", "main.1 finished: failed done", "main.2 finished: stopped done"}, outcomes(s))

		run := r.Open(id)
		v, err := run.State().Read()
		rig.Must(t, err)
		journal, err := run.Journal(v.Value)
		rig.Must(t, err)
		rig.Mentions(t, asJSON(journal), `"kind":"restarting"`)

		// On the cluster, the second job needs the very GPUs that the first holds.
		id = r.Submit("gang: all\ncount: 2\nresources: {gpus: 1, gpu_type: v100}\nretries: 1\ncommand: test $RANK = 0 && sleep 600")
		rig.Mentions(t, unattended(r, id, record.Errored).Reason, "main.1 failed 2 times")
	})
}

func TestGangOfEveryShape(t *testing.T) {
	l := cluster(t)
	for _, c := range []struct {
		name, groups string
		members      []string
		gpus         int
	}{
		{"on every node", "master: {resources: {cpus: 2}}, model: {count: 10, resources: {gpus: 1}}", append([]string{"master.0"}, models(10)...), 10},
		{"leader on the workers' node", "master: {slurm: {nodelist: v1}}, model: {count: 2, resources: {gpus: 1, gpu_type: v100}}", append([]string{"master.0"}, models(2)...), 2},
		{"uneven and pinned", "model: {count: 5, resources: {gpus: 1, gpu_type: a100}, slurm: {placement: spread}}", models(5), 5},
		{"two GPUs each", "model: {count: 3, resources: {gpus: 2}}", models(3), 3},
		{"shared GPUs", "model: {count: 4, resources: {gpus: 0.5}}", models(4), 2},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := rig.Guest(t, l, 0)
			r.Write("note", noteMember)
			id := r.Submit("gang: all\ncommand: . ./note\ngroups: {" + c.groups + "}")
			checkGang(r, r.Wait(0, id), c.members, c.gpus)
		})
	}
}

func TestTorchDistributed(t *testing.T) {
	python := testenv.Python(t, "torch")
	r, _ := rig.Alone(t)
	r.Write("sum.py", `
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
print("total", total.item(), "of", dist.get_world_size())
dist.destroy_process_group()`)
	s := r.Wait(0, r.Submit(`
gang: ddp
retries: 0
env: {GLOO_SOCKET_IFNAME: lo}
command: [`+asJSON(python)+`, sum.py]
groups: {cpu: {slurm: {nodelist: c1}}, gpu: {count: 2, resources: {gpus: 1}}}`))
	for _, w := range s.Workers {
		rig.Mentions(t, r.Read(w.Attempts[0].Log), "total 6 of 3")
	}
}

func TestGangIsCancelledAndResumedWhole(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit(`
command: echo $FEDSUB_GROUP >>started; ./gate go
groups: {a: {gang: all, command: echo a >>started}, b: {gang: all}, c: {gang: all}, other: {}}`)
	awaitLines(r, "started", 4)
	r.Expect(0, "cancel", id, "--group", "b")
	rig.Equal(t, "the rest", []string{"b.0 aborted: stopped", "c.0 aborted: stopped", "other.0 running: "}, outcomes(r.Status(id))[1:])
	r.Write("go", "")
	r.Wait(4, id)
	r.Expect(0, "resume", id, "--wait")
	rig.Equal(t, "what ran", strings.Fields("a a b b c c other"), lines(r, "started"))
}

func TestGangWaitsUntilItFitsWhole(t *testing.T) {
	r, l := rig.Alone(t)
	stranger := l.Occupy(t, "v1", "1")
	id := r.Submit("gang: all\ncommand: echo >>ran\ngroups: {cpu: {}, gpu: {count: 2, resources: {gpus: 1, gpu_type: v100}}}")
	r.Expect(5, "wait", id, "--timeout", "3s")
	rig.Mentions(t, r.Status(id).Reason, "2 v100 GPUs", "1 free")
	rig.Equal(t, "the running jobs", stranger, l.Run(t, "squeue", "-h", "-t", "running", "-o", "%i"))
	l.Run(t, "scancel", stranger)
	unattended(r, id, record.Finished)
	rig.Equal(t, "the commands run", 3, len(lines(r, "ran")))
}

func TestScancelOfAGangIsNotUndone(t *testing.T) {
	r, l := rig.Alone(t)
	// As with torch.distributed, a member fails as soon as another has gone.
	id := r.Submit(`
gang: all
groups:
  cpu: {command: "trap 'touch gone; exit 0' TERM; echo >>up; sleep 600"}
  gpu: {command: "trap '' TERM; echo >>up; ./gate gone; exit 1", resources: {gpus: 1}}
  next: {gang: other, after: [cpu], command: echo >>up}`)
	awaitLines(r, "up", 2)
	l.Run(t, "scancel", r.Status(id).Jobs[0].ID)
	rig.Equal(t, "the workers", []string{"cpu.0 aborted: cancelled", "gpu.0 aborted: cancelled", "next.0 aborted:"}, outcomes(r.Wait(4, id)))
	rig.Equal(t, "the submissions", []int{1, 0}, []int{l.RPCs(t, "REQUEST_SUBMIT_BATCH_HET_JOB"), submissions(t, l)})
}
