package ray

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/backend/ray"
	"github.com/fedsub/fedsub/internal/backend/ray/jobsapi"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/testing/raylab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

// This test alone takes GPUs, so it knows what is free.
func TestWorkersGetTheirGPUsAndOthersWaitForThem(t *testing.T) {
	r := user(t)
	r.Env = append(r.Env, "CUDA_VISIBLE_DEVICES=7")
	const show = `echo "$CUDA_VISIBLE_DEVICES" >tmp.$FEDSUB_GROUP.$FEDSUB_RANK; mv tmp.$FEDSUB_GROUP.$FEDSUB_RANK $FEDSUB_GROUP.$FEDSUB_RANK; ./gate open`
	holder := r.Submit("command: " + show + `
groups:
  whole: {resources: {gpus: 3, gpu_type: A100, cpus: 2, memory: 10G}}
  half: {count: 2, resources: {gpus: 0.5}}`)
	r.Start("wait", holder)
	r.AwaitFile("whole.0", "half.0", "half.1")
	cards := func(name string) []string { return strings.Split(strings.TrimSpace(r.Read(name)), ",") }
	rig.Equal(t, "the card of the second half", cards("half.0"), cards("half.1"))
	rig.Equal(t, "all cards", []string{"0", "1", "2", "3"}, slices.Sorted(slices.Values(append(cards("whole.0"), cards("half.0")...))))

	testenv.Await(t, "nodes to show what is taken", func() bool {
		var nodes []view.Node
		rig.Must(t, json.Unmarshal([]byte(r.Expect(0, "nodes", "--json").Stdout), &nodes))
		node := nodes[len(nodes)-1]
		return node.Kind == "ray" && node.GPUs == 4 && node.FreeGPUs == 0 && node.FreeMemoryMiB != nil && *node.FreeMemoryMiB == 6<<10
	})
	rig.Mentions(t, r.Expect(0, "nodes").Stdout, "0/4 A100", "6G/16G")

	waiter := r.Submit("{command: 'true', resources: {gpus: 1, memory: 1G}}")
	r.Start("wait", waiter)
	r.Await(waiter, "its reason", reasonHas("is queued: it waits for a node with room for 1 CPU, 1 GiB, 1 GPU"))
	r.Write("open", "")
	r.Wait(0, holder)
	r.Wait(0, waiter)
}

func TestAFederatedRunOutlivesAKilledJob(t *testing.T) {
	r := user(t)
	id := r.Submit(`{command: toy, count: 2, federate: {rounds: 4, pin: {0: [ray]}},
		env: {TOY_BEFORE: '[ $FEDSUB_ROUND.$FEDSUB_RANK.$FEDSUB_ATTEMPT != 3.1.1 ] || { touch held; exec ./gate never; }'}}`)
	r.Start("wait", id)
	r.AwaitFile("held")
	agent := r.Status(id).Workers[1].Attempts[0].PID
	job, err := syscall.Getpgid(agent)
	rig.Must(t, err)
	rig.Must(t, syscall.Kill(-job, syscall.SIGKILL))

	status := r.Wait(0, id)
	r.CheckModel(status, toy.Everyone(2, 4))
	rig.Equal(t, "the attempts of rank 0", []record.Cause{record.Done}, causes(status.Workers[0]))
	rig.Equal(t, "the attempts of rank 1", []record.Cause{record.Lost, record.Done}, causes(status.Workers[1]))
	rig.Equal(t, "the run's format", 2, r.Open(id).Format)
	rig.Mentions(t, r.Expect(0, "logs", id).Stdout, "round 4 client 0", "round 4 client 1")
	rig.Mentions(t, r.Expect(0, "events", id).Stdout, "Ray job "+id)
}

// No tick but submit's comes from outside, so the agents find the cluster and its token by themselves.
func TestStagesRunUnattendedAndTextStaysText(t *testing.T) {
	r := user(t)
	r.Home = filepath.Join(r.Root, "it's $(touch x) `touch x`; \"é\" \\ &\n*")
	r.Env = append(r.Env, "FEDSUB_HOME="+r.Home, "FROM_SUBMIT=$HOME 'a'", "CUDA_VISIBLE_DEVICES=7")
	id := r.Submit(`groups:
  first: {command: [sh, -c, 'echo "$0|$FROM_SUBMIT|$FROM_THE_NODE|${CUDA_VISIBLE_DEVICES-unset}|$FEDSUB_BACKEND" >>stages', '$(x); "y"']}
  second: {after: [first], command: echo second >>stages}`)
	ended := r.Await(id, "its end", func(s *view.Status) bool {
		tickIfRayGaveUp(t, r, id)
		return rig.Ended(s)
	})
	rig.Equal(t, "the phase", record.Finished, ended.State)
	rig.Equal(t, "what ran", "$(x); \"y\"|$HOME 'a'|yes||ray\nsecond\n", r.Read("stages"))
	r.Wait(0, id)
	rig.Must(t, filepath.WalkDir(filepath.Join(r.Home, "runs"), func(path string, _ fs.DirEntry, err error) error {
		if strings.Contains(r.Read(path), raylab.Token) {
			t.Errorf("the token is in %s", path)
		}
		return err
	}))
}

func TestATimeLimitEndsTheJobAndACheckpointGoesOn(t *testing.T) {
	r := user(t)
	id := r.Submit(`{time: 4s, checkpoint: true, command: 'trap "" USR1; [ -e $FEDSUB_STATE/saved ] || { touch $FEDSUB_STATE/saved; ./gate never; }'}`)
	ends := causes(r.Wait(0, id).Workers[0])
	if ends[0] != record.Limit || ends[len(ends)-1] != record.Done {
		t.Errorf("the attempts ended as %v", ends)
	}
}

// slowToSave needs longer after SIGTERM than the 3 seconds that Ray allows by default.
const slowToSave = `command: 'trap "trap \"\" TERM; sleep 5; touch saved; exit 1" TERM; touch ready; while :; do sleep 0.2; done'`

func TestCancelGivesTheCommandItsGrace(t *testing.T) {
	r := user(t)
	r.Configure(quick + "stop_grace: 1m\n")
	id := r.Submit(slowToSave)
	awaitFile(t, r, id, "ready")
	r.Expect(0, "cancel", id)
	status := r.Wait(4, id)
	rig.Equal(t, "the command saved", true, r.Exists("saved"))
	rig.Equal(t, "its attempts", []record.Cause{record.Stopped}, causes(status.Workers[0]))
	if got := statuses(t, id); len(got) != 1 || got[0] == jobsapi.Running {
		t.Errorf("Ray's jobs are %v", got)
	}
}

func TestRayJobStopAbortsTheRunAndHonoursTheGrace(t *testing.T) {
	r := user(t)
	r.Configure(quick + "stop_grace: 1m\n")
	id := r.Submit(slowToSave)
	awaitFile(t, r, id, "ready")
	out, err := raylab.Command("job", "stop", "--no-wait", "--address", raylab.Address, r.Status(id).Jobs[0].ID).CombinedOutput()
	if err != nil {
		t.Fatalf("ray job stop: %v\n%s", err, out)
	}
	status := r.Wait(4, id)
	rig.Mentions(t, status.Reason, "was stopped")
	rig.Equal(t, "the command saved", true, r.Exists("saved"))
	rig.Equal(t, "its attempts", []record.Cause{record.Cancelled}, causes(status.Workers[0]))
	rig.Equal(t, "Ray's jobs", []string{jobsapi.Stopped}, statuses(t, id))
}

func TestARequestThatFitsNoNodeSaysSoAndOutlastsRaysQueue(t *testing.T) {
	r := userWithoutTurn(t)
	const misfit = "no node has 1 CPU, 9 GPUs, so it never starts unless the cluster adds one (its nodes have 32 CPUs, 16 GiB, 4 A100 GPUs)"
	// Three jobs that end before they start would be the end of a run, if they counted.
	submitted := r.Expect(0, "submit", r.Write("job.yaml", "{command: 'true', count: 3, resources: {gpus: 9}}"))
	rig.Mentions(t, submitted.Stderr, misfit)
	id := strings.TrimSpace(submitted.Stdout)
	r.Start("wait", id)
	r.Await(id, "its reason", reasonHas(misfit))
	r.Await(id, "Ray to give up, and three new jobs", func(s *view.Status) bool {
		replaced := 0
		for _, job := range s.Jobs {
			if _, n, _ := r.Open(id).Home.ParseJobName(job.ID); n > 3 {
				replaced++
			}
		}
		return replaced == 3
	})
	rig.Mentions(t, r.Expect(0, "events", id).Stdout, "waited for longer than Ray keeps a job in its queue")

	// Ray does not end a pending job when it is told to stop it, and the run does not wait for that.
	r.Expect(0, "cancel", id)
	r.Wait(4, id)
	if !slices.Contains(statuses(t, id), jobsapi.Pending) {
		t.Error("the run was not clean until Ray had given up on its jobs")
	}
}

func TestNoAgentStartsInAnotherUsersStateFolder(t *testing.T) {
	r := user(t)
	run := standInRun(t)
	job := &record.Job{N: 1, Backend: spec.Ray, Parts: []record.Part{{Group: "main", Ranks: []int{0}}}}
	rig.Must(t, os.Chown(run.Home.Dir, 12345, 12345))
	cluster := ray.Backend{Home: run.Home, Client: raylab.Client}
	_, err := cluster.Submit(t.Context(), run, job)
	rig.Must(t, err)
	var seen []listing.Seen
	testenv.Await(t, "the job to end", func() bool {
		seen, err = cluster.List(t.Context(), backend.Query{})
		return err == nil && seen[0].Stage == listing.Ended
	})
	rig.Mentions(t, seen[0].Detail, "another user")
	rig.Equal(t, "the agent ran", false, r.Exists(run.Home.Path("working.1")))
}

func TestCancelStopsTheJobOfADamagedRun(t *testing.T) {
	r := user(t)
	id := r.Submit("command: touch ready; ./gate never")
	awaitFile(t, r, id, "ready")
	rig.Must(t, os.RemoveAll(r.Open(id).Path("state")))
	r.Env = append(r.Env, "RAY_ADDRESS=")
	r.Expect(0, "cancel", id)
	if got := statuses(t, id); len(got) != 1 || got[0] == jobsapi.Running {
		t.Errorf("Ray's jobs are %v", got)
	}
}

func TestAModelMayBeAFolder(t *testing.T) {
	r := user(t)
	s := r.Wait(0, r.Submit(`
command: |
  mkdir "$FEDSUB_OUTPUT"; echo $FEDSUB_ROUND >"$FEDSUB_OUTPUT/config.json"
  [ $FEDSUB_ROUND = 0 ] || FEDSUB_PARAMS=$FEDSUB_PARAMS/model.safetensors
  FEDSUB_OUTPUT=$FEDSUB_OUTPUT/model.safetensors toy
federate: {rounds: 2, output: tuned}`))
	rig.Equal(t, "the first model's config", "0\n", r.Read("tuned/config.json"))
	s.Model = r.Path("tuned/model.safetensors")
	r.CheckModel(s, toy.Everyone(1, 2))
}
