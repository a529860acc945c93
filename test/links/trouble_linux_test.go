package links

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/market"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
	"github.com/fedsub/fedsub/vast/vasttest"
)

const scoreAndCheckpoint = `command: 'mkdir out; echo 0.93 > out/score; head -c 3000000 /dev/zero > out/checkpoint', outputs: [out]`

func awaitsRescue(s *view.Status) bool {
	return strings.Contains(fmt.Sprint(s.Workers, s.Jobs), record.AwaitingRescue)
}

func TestOutputsOverTheLimitAreRescued(t *testing.T) {
	r := newUser(t)
	server := market.Start(t, r, vasttest.Config{})
	id := r.Submit("{backend: vast, " + scoreAndCheckpoint + ", burst: {budget: 1, max_output: 2M}}")
	r.Await(id, "the rental to be kept", awaitsRescue)
	if said := r.Expect(0, "status", id).Stdout; !strings.Contains(said, "out/checkpoint") || !strings.Contains(said, "fedsub rescue") {
		t.Errorf("status says:\n%s", said)
	}
	if r.Read("out/score") != "0.93\n" || r.Exists("out/checkpoint") {
		t.Error("what fits is not home, or what does not is")
	}
	r.KillAll() // The next ferry goes on keeping it.
	r.Expect(0, "rescue", id, "--to", "saved")
	status := r.Wait(0, id)
	if len(r.Read("saved/out/checkpoint")) != 3000000 || len(status.Workers[0].Attempts) != 1 || len(server.History()) != 1 {
		t.Errorf("%d bytes came home from %d rentals", len(r.Read("saved/out/checkpoint")), len(server.History()))
	}
	r.Expect(2, "rescue", id)
}

func TestOutputsThatTheBudgetCannotPayForComeHomeInPart(t *testing.T) {
	r := newUser(t)
	server := market.Start(t, r, vasttest.Config{Offers: []vasttest.Offer{{Price: 0.3, DownPrice: 0.001, UpPrice: 0.04}}})
	status := r.Wait(3, r.Submit(`{backend: vast, command: 'echo 0.93 > score; truncate -s 30G big', outputs: [score, big],
		burst: {budget: 1, max_output: 35G, rescue_time: 1s}}`))
	if r.Read("score") != "0.93\n" || !strings.Contains(status.Reason, "the budget") || !strings.Contains(status.Reason, "rescue_time") || server.Spent() > 1 {
		t.Errorf("the score is %q, the bill $%v, and the reason: %s", r.Read("score"), server.Spent(), status.Reason)
	}
}

// mountProject puts the project on a disk of its own, with the spec in it.
func mountProject(r *rig.Rig, size, spec string) (path string) {
	testenv.Root(r.T)
	rig.Must(r.T, syscall.Mount("tmpfs", r.Dir, "tmpfs", 0, "size="+size))
	r.T.Cleanup(func() { _ = syscall.Unmount(r.Dir, syscall.MNT_DETACH) })
	return r.Write("job.yaml", spec)
}

func TestOutputsGoToStorageIfTheProjectCannotTakeThem(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"read-only", "full"} {
		t.Run(fault, func(t *testing.T) {
			r := newUser(t)
			market.Start(t, r, vasttest.Config{})
			path := mountProject(r, "1m", "{backend: vast, "+scoreAndCheckpoint+", burst: {budget: 1}}")
			if fault == "read-only" {
				rig.Must(t, syscall.Mount("", r.Dir, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
			}
			submitted := r.Expect(0, "submit", path)
			id := strings.TrimSpace(submitted.Stdout)
			if warned := strings.Contains(submitted.Stderr, "cannot be written"); warned != (fault == "read-only") {
				t.Errorf("submit says:\n%s", submitted.Stderr)
			}
			waited, storage := r.Expect(0, "wait", id), r.Open(id).Data("outputs", "main.0")
			if len(r.Read(storage+"/out/checkpoint")) != 3000000 || r.Read(storage+"/out/score") != "0.93\n" {
				t.Errorf("they are not in %s", storage)
			}
			if said := waited.Stdout + waited.Stderr; !strings.Contains(said, storage) {
				t.Errorf("wait does not say where they are:\n%s", said)
			}
			if left, _ := os.ReadDir(r.Path("out")); len(left) > 1 {
				t.Errorf("left in the project: %v", left)
			}
		})
	}
}

func TestARentalIsKeptWhileNoDiskCanTakeItsOutputs(t *testing.T) {
	r, roomy := newUser(t), box.Outside(t)
	market.Start(t, r, vasttest.Config{})
	r.Configure(rig.Quick + "storage: " + r.Path("storage"))
	id := strings.TrimSpace(r.Expect(0, "submit", mountProject(r, "1m", "{backend: vast, "+scoreAndCheckpoint+", burst: {budget: 1}}")).Stdout)
	r.Await(id, "the rental to be kept", awaitsRescue)
	if said := r.Expect(0, "status", id).Stdout; !strings.Contains(said, "no space left") {
		t.Errorf("status says:\n%s", said)
	}
	r.Expect(0, "rescue", id, "--to", roomy, "--wait")
	rig.Equal(t, "the checkpoint's size", 3000000, len(r.Read(roomy+"/out/checkpoint")))
}

func TestARentalThatStallsIsReplacedAndSpendsNoRetry(t *testing.T) {
	t.Parallel()
	for what, keys := range map[string]string{
		// The first attempt fails by itself, so that its retry syncs again.
		"syncing":               "command: '%s; [ $FEDSUB_ATTEMPT != 1 ]', retries: 1, sync: [data]",
		"uploading its outputs": "command: '%s; head -c 3M /dev/urandom > out', retries: 0, outputs: [out]",
		"uploading":             "command: toy, env: {TOY_SIZE: 900000, TOY_AFTER: '%s'}, retries: 0, federate: {rounds: 1, compress: none}",
	} {
		t.Run(what, func(t *testing.T) {
			r, gates := newUser(t), box.Outside(t)
			server := market.Start(t, r, vasttest.Config{})
			r.Write("data/big", "")
			id := r.Submit("{backend: vast, burst: {budget: 1, boot_timeout: 12s}, " + fmt.Sprintf(keys, "touch "+gates+"/there; "+until(gates+"/go")) + "}")
			r.AwaitFile(gates + "/there")
			sparseFile(r, "data/big", 3<<20)
			market.Rentals(server)[0].Machine.Throttle(5000)
			touch(t, gates+"/go")
			r.Await(id, "the stall to show", func(s *view.Status) bool {
				return strings.Contains(fmt.Sprint(s.Workers, s.Jobs), what+", which has stalled")
			})
			attempts := r.Wait(0, id).Workers[0].Attempts
			if stalled := attempts[len(attempts)-2]; stalled.Cause != record.Lost || !strings.HasSuffix(stalled.Reason, "while "+what) {
				t.Errorf("the attempt was %s: %s", stalled.Cause, stalled.Reason)
			}
		})
	}
}

// smallDisk is a line of a machine's .bashrc that gives fedsub 100 MiB there.
const smallDisk = "mountpoint -q ~/.fedsub || { mkdir -p ~/.fedsub; mount -t tmpfs -o size=100m tmpfs ~/.fedsub; }"

func TestAHostWithAFullDiskIsPassedOver(t *testing.T) {
	t.Parallel()
	testenv.Root(t)
	for name, keys := range map[string]string{
		"in sync":        "command: 'true', sync: [big]",
		"in the command": "command: 'head -c 120M /dev/zero > filler'",
		"in a round":     "command: toy, federate: {rounds: 1}, env: {TOY_BEFORE: '[ $FEDSUB_ROUND = 0 ] || head -c 120M /dev/zero > filler || true'}",
	} {
		t.Run(name, func(t *testing.T) {
			r := newUser(t)
			r.Configure(rig.Quick + box.Listed(r, 1, box.Host(t, r, box.Options{Name: "a-small", Bashrc: smallDisk}), box.Host(t, r, box.Options{Name: "b-roomy"})))
			sparseFile(r, "big", 120<<20)
			status := r.Wait(0, r.Submit("{backend: ssh, retries: 0, "+keys+"}"))
			attempts := status.Workers[0].Attempts
			if len(attempts) != 2 || !strings.HasPrefix(attempts[0].Reason, "a-small has a full disk") || attempts[1].Host != "b-roomy" {
				t.Errorf("attempts: %+v", attempts)
			}
			if nodes := r.Expect(0, "nodes").Stdout; !strings.Contains(nodes, "full disk") {
				t.Errorf("nodes says:\n%s", nodes)
			}
			if status.Model != "" {
				r.CheckModel(status, toy.Everyone(1, 1))
			}
		})
	}
}

func TestAFullHostIsNotTriedAgainUntilItHasRoom(t *testing.T) {
	testenv.Root(t)
	r := newUser(t)
	b := box.Host(t, r, box.Options{Bashrc: smallDisk})
	r.Configure(rig.Quick + "heartbeat_timeout: 8s\n" + box.Listed(r, 1, b))
	sparseFile(r, "big", 120<<20)
	id := r.Submit("{backend: ssh, retries: 0, command: 'true', sync: [big]}")
	r.Start("wait", id)
	r.Await(id, "a second look at the host", func(s *view.Status) bool { return strings.Contains(s.Reason, "were too few") })
	if out, err := b.Command("find ~/.fedsub/work -size +1M; mount -o remount,size=300m ~/.fedsub").CombinedOutput(); err != nil || len(out) > 0 {
		t.Errorf("%v, and left there: %s", err, out)
	}
	rig.Equal(t, "attempts", 2, len(r.Wait(0, id).Workers[0].Attempts))
}

func TestARentalsFullDiskIsTheSpecsFault(t *testing.T) {
	testenv.Root(t)
	r := newUser(t)
	server := market.Start(t, r, vasttest.Config{})
	sparseFile(r, "shards/0", 3<<20)
	// The stand-in's disk has no size, so the folder that the shard will go to is given one.
	status := r.Wait(3, r.Submit(`{backend: vast, command: toy, retries: 0, sync: [{from: shards, shard: "{client}"}],
		federate: {rounds: 1, clients: 1}, burst: {budget: 1, install: mount -t tmpfs -o size=1m tmpfs shards}}`))
	if !strings.Contains(status.Reason, "raise burst.disk") || len(server.History()) != 1 {
		t.Errorf("after %d rentals: %s", len(server.History()), status.Reason)
	}
	noBans(r)
}

func TestATrainersOutputsAreRescuedToo(t *testing.T) {
	r := newUser(t)
	market.Start(t, r, vasttest.Config{})
	id := r.Submit(`{backend: vast, command: toy, env: {TOY_AFTER: 'head -c 3000000 /dev/zero > big'}, outputs: [big],
		federate: {rounds: 1}, burst: {budget: 1, max_output: 2M}}`)
	r.Await(id, "the rental to be kept", awaitsRescue)
	r.Expect(5, "wait", id, "--timeout", "3s")
	r.Expect(0, "rescue", id, "--wait")
	rig.Equal(t, "the output's size", 3000000, len(r.Read("big")))
}
