package remote

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
	"github.com/fedsub/fedsub/vast/vasttest"
	"github.com/fedsub/fedsub/vast/vasttest/machine"
)

func TestHostsAloneShareTheirSlotsAndGPUs(t *testing.T) {
	slow(t)
	r := rig.New(t)
	b := host(t, r, box.Options{Name: "big", GPUs: 2, Bashrc: "echo noise"})
	r.Configure(rig.Quick + strings.Replace(listed(r, 2, b), "slots: 2", "slots: 2, env: {DATA: /mnt/d}", 1))
	status := r.Wait(0, r.Submit(`{backend: ssh, count: 2, command: toy, resources: {gpus: 1}, federate: {rounds: 2},
		env: {TOY_AFTER: 'echo sees $CUDA_VISIBLE_DEVICES $DATA on $(hostname)'}}`))
	r.CheckModel(status, toy.Everyone(2, 2))
	for rank, want := range []string{"sees 1 /mnt/d on big", "sees 0 /mnt/d on big"} {
		if log := r.Read(status.Workers[rank].Attempts[0].Log); !strings.Contains(log, want) {
			t.Errorf("rank %d: %q lacks %q", rank, log, want)
		}
	}
	// Three batch workers take turns in two slots.
	r.Wait(0, r.Submit(`{backend: ssh, count: 3, command: 'mkdir -p out; echo $FEDSUB_RANK > out/$FEDSUB_RANK', outputs: [out]}`))
	if got := r.Read("out/0") + r.Read("out/1") + r.Read("out/2"); got != "0\n1\n2\n" {
		t.Errorf("outputs: %q", got)
	}
	for _, pattern := range []string{"attempt-*", "params*", "code-*/out", "unfetched"} {
		if left, _ := filepath.Glob(filepath.Join(b.Home(), ".fedsub/work/*/slot*", pattern)); len(left) > 0 {
			t.Errorf("left on the host: %v", left)
		}
	}
}

func TestAResidentPythonWorkerOnAHost(t *testing.T) {
	slow(t)
	python := testenv.Python(t, "numpy")
	r := rig.New(t)
	r.Configure(rig.Quick + listed(r, 2, host(t, r, box.Options{})))
	r.Write("train.py", `
import os, fedsub, numpy
model = {"w": numpy.zeros(8, "float32")}
for task in fedsub.rounds(model):
    print(os.getpid(), flush=True)
    model["w"] = model["w"] / 2 + (task.client + 1) * (task.round + numpy.arange(8, dtype="float32"))
    task.submit(model, samples=task.client + 1)
`)
	status := r.Wait(0, r.Submit(fmt.Sprintf("{backend: ssh, count: 2, command: [%s, train.py], sync: [train.py], federate: {rounds: 3, clients: 3}}", python)))
	r.CheckModel(status, toy.Everyone(3, 3))
	for _, w := range status.Workers {
		if pids := slices.Compact(strings.Fields(r.Read(w.Attempts[0].Log))); len(pids) > 1 {
			t.Errorf("%s did not stay resident: %v", w.WorkerID, pids)
		}
	}
}

func TestSyncSendsOnlyChangesAndRemovesWhatWasDeleted(t *testing.T) {
	slow(t)
	r := rig.New(t)
	b := host(t, r, box.Options{})
	r.Configure(rig.Quick + listed(r, 1, b))
	r.Write("code/big", strings.Repeat("0123456789", 500_000))
	r.Write("code/old", "old")
	touch(t, filepath.Join(b.Home(), "precious"))
	const spec = "{backend: ssh, command: 'ls code; cat code/new', retries: 0, sync: [code]}"
	r.Wait(3, r.Submit(spec))
	before, _ := b.Traffic()
	if err := os.Rename(r.Path("code/old"), r.Path("code/new")); err != nil {
		t.Fatal(err)
	}
	status := r.Wait(0, r.Submit(spec))
	after, _ := b.Traffic()
	if log := r.Read(status.Workers[0].Attempts[0].Log); log != "big\nnew\nold" || after-before > 1_000_000 {
		t.Errorf("the host saw %q after %d bytes", log, after-before)
	}
	if _, err := os.Stat(filepath.Join(b.Home(), "precious")); err != nil {
		t.Error(err)
	}
}

func TestFreeHostsComeBeforeRentals(t *testing.T) {
	slow(t)
	r := rig.New(t)
	server := market(t, r, vasttest.Config{})
	r.Configure(rig.Quick + listed(r, 1, host(t, r, box.Options{})))
	status := r.Wait(0, r.Submit("{count: 3, command: toy, federate: {rounds: 2}, burst: {budget: 1, min_workers: 2}}"))
	var got []string
	for _, w := range status.Workers {
		got = append(got, backends(w)...)
	}
	if strings.Join(got, " ") != "local vast ssh" {
		t.Errorf("the ranks ran on %v", got)
	}
	searches := server.Count(vasttest.Search)
	r.Wait(0, r.Submit("{count: 2, command: 'true', burst: {to: [hosts], min_workers: 2}}"))
	if server.Count(vasttest.Search) > searches {
		t.Error("a run that may use only hosts looked for rentals")
	}
}

func TestABusyGPUDefersWork(t *testing.T) {
	slow(t)
	r := rig.New(t)
	b := host(t, r, box.Options{GPUs: 1})
	r.Configure(brisk + listed(r, 1, b))
	card := machine.GPU{Name: "RTX 4090", MemoryMiB: 24564, Busy: true}
	if err := b.SetGPUs([]machine.GPU{card}); err != nil {
		t.Fatal(err)
	}
	id := r.Submit("{backend: ssh, command: 'true', retries: 0, resources: {gpus: 1}}")
	r.Start("wait", id)
	r.Await(id, "the wait to be explained", func(s *view.Status) bool { return strings.Contains(s.Reason, "GPU busy") })
	testenv.Await(t, "nodes to say why", func() bool { return strings.Contains(r.Expect(0, "nodes").Stdout, "GPU busy") })
	card.Busy = false
	if err := b.SetGPUs([]machine.GPU{card}); err != nil {
		t.Fatal(err)
	}
	if attempts := r.Wait(0, id).Workers[0].Attempts; len(attempts) != 1 {
		t.Errorf("waiting cost attempts: %+v", attempts)
	}
}

func TestASilentHostsWorkIsReassignedAndItsLateResultIgnored(t *testing.T) {
	slow(t)
	r, gates := rig.New(t), outside(t)
	first, second := host(t, r, box.Options{Name: "first"}), host(t, r, box.Options{Name: "second"})
	r.Configure(brisk + listed(r, 1, first, second))
	id := r.Submit(fmt.Sprintf(`{backend: ssh, retries: 0, outputs: [who],
		command: 'touch %[1]s/$(hostname); %[2]s; hostname > who; touch %[1]s/done-$(hostname)'}`, gates, until(gates+"/go-$(hostname)")))
	r.Start("wait", id)
	exists := func(name string) func() bool {
		return func() bool { _, err := os.Stat(filepath.Join(gates, name)); return err == nil }
	}
	testenv.Await(t, "the first host to start", exists("first"))
	first.Block(machine.Direct, true)
	first.CutConnections()
	testenv.Await(t, "the second to take over", exists("second"))
	touch(t, gates+"/go-first")
	testenv.Await(t, "the first to finish in vain", exists("done-first"))
	first.Block(machine.Direct, false)
	touch(t, gates+"/go-second")
	if attempts := r.Wait(0, id).Workers[0].Attempts; len(attempts) != 2 || attempts[0].Cause != record.Lost || r.Read("who") != "second\n" {
		t.Errorf("who is %q after attempts %+v", r.Read("who"), attempts)
	}
}

func TestAnotherArchitectureNeedsItsOwnBinary(t *testing.T) {
	slow(t)
	r, tools := rig.New(t), outside(t)
	if err := os.WriteFile(tools+"/uname", []byte("#!/bin/sh\necho Linux riscv64\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	b := host(t, r, box.Options{Bashrc: "PATH=" + tools + ":$PATH"})
	r.Configure(brisk + listed(r, 1, b))
	id := r.Submit("{backend: ssh, command: 'true'}")
	waiter := r.Start("wait", id)
	r.Await(id, "advice", func(s *view.Status) bool { return strings.Contains(s.Reason, "binaries: {linux/riscv64") })
	_ = waiter.Process.Kill()
	// The machine only says that it is another kind, so this build runs there.
	r.Configure(brisk + listed(r, 1, b) + "binaries: {linux/riscv64: " + rig.Bin(t) + "/fedsub}")
	r.Wait(0, id)
}

// login starts an SSH server that stands for the login node, where the user has the rig's environment.
func login(t *testing.T, r *rig.Rig) *box.Box {
	t.Helper()
	return box.Start(t, box.Options{Env: slices.DeleteFunc(lastValues(r.Env), func(entry string) bool { return strings.HasPrefix(entry, "HOME=") })})
}

func lastValues(env []string) []string {
	cmd := exec.Cmd{Env: env}
	return cmd.Environ()
}

// join returns the command that offers a machine, which has its own files, to the login node.
func join(t *testing.T, m, login *box.Box, flags string) *exec.Cmd {
	t.Helper()
	return m.Command(fmt.Sprintf("exec fedsub join %s --ssh-option=-F%s %s", login.Alias, login.Config, flags))
}

func joined(t *testing.T, r *rig.Rig, m, login *box.Box, flags string) {
	t.Helper()
	cmd := join(t, m, login, flags)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	awaitIdle(t, r, m.Alias)
}

func awaitIdle(t *testing.T, r *rig.Rig, name string) {
	t.Helper()
	testenv.Await(t, name+" to be idle", func() bool {
		return slices.ContainsFunc(strings.Split(r.Expect(0, "nodes").Stdout, "\n"), func(line string) bool {
			return strings.Contains(line, name) && strings.Contains(line, "idle")
		})
	})
}

func TestAJoinedMachineComesBackAfterEitherSideRestarts(t *testing.T) {
	slow(t)
	r, gates := rig.New(t), outside(t)
	r.Configure(brisk)
	front, m := login(t, r), host(t, r, box.Options{Name: "attic", GPUs: 1})
	if out, err := join(t, m, front, "--test").CombinedOutput(); err != nil || !strings.Contains(string(out), "round") {
		t.Fatalf("join --test: %v\n%s", err, out)
	}
	// The run waits for a machine, and the machine's desk is all that drives it.
	id := r.Submit(fmt.Sprintf(`{backend: ssh, command: toy, retries: 0, resources: {gpus: 1}, federate: {rounds: 3},
		env: {TOY_BEFORE: 'echo $OWN$FEDSUB_ROUND >> %s/ran; %s'}}`, gates, until(gates+"/$FEDSUB_ROUND")))
	start := func() {
		if cmd := join(t, m, front, "--env OWN=r"); cmd.Start() == nil {
			t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
		}
	}
	ran := func(want string) func() bool {
		return func() bool { return strings.Join(strings.Fields(r.Read(gates+"/ran")), " ") == want }
	}
	start()
	touch(t, gates+"/0")
	testenv.Await(t, "round 1", ran("r0 r1"))
	if out, err := join(t, host(t, r, box.Options{}), front, "--name attic").CombinedOutput(); err == nil || !strings.Contains(string(out), "another machine has joined as attic") {
		t.Errorf("a second attic: %v\n%s", err, out)
	}
	if err := front.Restart(); err != nil {
		t.Fatal(err)
	}
	touch(t, gates+"/1")
	testenv.Await(t, "round 2, without round 1 again", ran("r0 r1 r2"))
	if err := m.Restart(); err != nil {
		t.Fatal(err)
	}
	start()
	testenv.Await(t, "round 2 again, after the reboot", ran("r0 r1 r2 r2"))
	touch(t, gates+"/2")
	touch(t, gates+"/3")
	r.CheckModel(r.Await(id, "the end", rig.Ended), toy.Everyone(1, 3))
	awaitIdle(t, r, "attic")
}

func TestAJoinedMachineOutlastsALoginNodeThatLacksFedsubForAWhile(t *testing.T) {
	slow(t)
	r, mount := rig.New(t), outside(t)
	script := fmt.Sprintf("#!/bin/sh\n[ ! -e %[1]s/down ] || { echo tried > %[1]s/tried; exit 127; }\nexec fedsub \"$@\"\n", mount)
	if err := os.WriteFile(mount+"/fedsub", []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	front, m := login(t, r), host(t, r, box.Options{Name: "attic"})
	if out, err := join(t, m, front, "--fedsub "+mount+"/absent").CombinedOutput(); err == nil || !strings.Contains(string(out), "--fedsub") {
		t.Errorf("with a wrong path: %v\n%s", err, out)
	}
	joined(t, r, m, front, "--fedsub "+mount+"/fedsub")
	touch(t, mount+"/down")
	front.CutConnections()
	testenv.Await(t, "a session that finds no fedsub", func() bool { return r.Read(mount+"/tried") != "" })
	if err := os.Remove(mount + "/down"); err != nil {
		t.Fatal(err)
	}
	r.Wait(0, r.Submit("{backend: ssh, command: 'true', queue_timeout: 1m}"))
}

func TestAMachineThatSharesTheFilesSyncsNothing(t *testing.T) {
	slow(t)
	r := rig.New(t)
	m := box.Start(t, box.Options{Hide: []string{r.Home}, Env: []string{"PATH=" + rig.Bin(t) + ":/usr/bin:/bin"}})
	joined(t, r, m, login(t, r), "--shared")
	r.Write("unlisted", "here")
	r.Wait(0, r.Submit("{backend: ssh, command: 'cp unlisted copy'}"))
	if r.Read("copy") != "here" {
		t.Error("the command did not work in the project's own folder")
	}
	if reason := r.Wait(3, r.Submit("{backend: ssh, retries: 0, command: 'grep there unlisted'}")).Reason; strings.Contains(reason, "sync") {
		t.Errorf("a failure is put down to sync: %s", reason)
	}
}

func TestOneRunAcrossSlurmARentalAHostAndAJoinedMachine(t *testing.T) {
	slow(t)
	const size = 2_000_000 // eight megabytes, so that there is a middle to an upload
	l := lab.Start(t)
	r, gates := rig.OnLab(t, l, nil), outside(t)
	market(t, r, vasttest.Config{})
	r.Configure(rig.Quick + listed(r, 1, host(t, r, box.Options{Name: "shelf"})))
	front := login(t, r)
	joined(t, r, host(t, r, box.Options{Name: "attic"}), front, "")
	id := r.Submit(fmt.Sprintf(`
count: 4
command: toy
env: {TOY_SIZE: %d, TOY_AFTER: '[ $FEDSUB_ROUND$FEDSUB_RANK != 23 ] || { echo trained >> %s/trained; %s; }'}
federate: {rounds: 3, pin: {0: [slurm], 1: [vast], 2: [shelf], 3: [attic]}}
burst: {budget: 1}`, size, gates, until(gates+"/go")))
	testenv.Await(t, "the joined machine to train round 2", func() bool { return r.Read(gates+"/trained") != "" })
	desks := processes(r, "desk")
	front.CutAfter(3 << 20)
	touch(t, gates+"/go")
	status := r.Wait(0, id)
	if now := processes(r, "desk"); len(now) == 0 || slices.Equal(now, desks) {
		t.Errorf("the connection was not cut and made again: desks %v, then %v", desks, now)
	}
	if r.Read(status.Model) != allLocal(t, 4, 3, size) || r.Read(gates+"/trained") != "trained\n" {
		t.Errorf("the model differs from an all-local run's, or round 2 was trained again: %q", r.Read(gates+"/trained"))
	}
	for rank, want := range []string{"slurm", "vast", "ssh shelf", "ssh attic"} {
		if attempts := status.Workers[rank].Attempts; len(attempts) != 1 || !strings.HasPrefix(attempts[0].Backend+" "+attempts[0].Host, want) {
			t.Errorf("rank %d should have run on %s alone: %+v", rank, want, attempts)
		}
	}
}

func TestCancelReachesAHostWhoseFerryHasDied(t *testing.T) {
	slow(t)
	r, gates := rig.New(t), outside(t)
	r.Configure(rig.Quick + listed(r, 1, host(t, r, box.Options{})))
	// The command holds a lock for as long as it lives.
	id := r.Submit(fmt.Sprintf(`{backend: ssh, outputs: [saved],
		command: 'trap "printf yes > saved; exit" TERM; exec 9> %[1]s/lock; flock 9; echo yes > %[1]s/started; sleep 600 & wait'}`, gates))
	testenv.Await(t, "the command to start", func() bool { return r.Read(gates+"/started") != "" })
	r.KillAll()
	r.Expect(0, "cancel", id)
	if err := exec.Command("flock", "-n", gates+"/lock", "true").Run(); err != nil {
		t.Error("the command has outlived the cancel")
	}
	rig.Equal(t, "what it saved on the signal", "yes", r.Read("saved"))
}

func TestWhatAKilledRunnerLeftIsGoneBeforeTheNextAttempt(t *testing.T) {
	slow(t)
	r, gates := rig.New(t), outside(t)
	r.Configure(rig.Quick + listed(r, 1, host(t, r, box.Options{})))
	// The first attempt's child holds the lock, from a session of its own.
	r.Wait(0, r.Submit(fmt.Sprintf(`{backend: ssh, retries: 0,
		command: 'exec 9> %s/lock; flock -w 10 9 || exit; [ $FEDSUB_ATTEMPT = 1 ] || exit 0; setsid sleep 600 & %s; kill -9 $PPID; wait'}`,
		gates, `until grep -qs :$$, ../attempt-*/command.json; do sleep 0.05; done`)))
}
