package remote

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/vast/vasttest"
)

// hasty takes a run for deleted after a few seconds.
const hasty = "stop_grace: 2s\nheartbeat_timeout: 8s\n"

// startLockedCommand submits a run whose command holds a lock for as long as it lives. It returns
// a test for the command's end.
func startLockedCommand(t *testing.T, r *rig.Rig) (hasEnded func() bool) {
	t.Helper()
	gates := outside(t)
	r.Submit(fmt.Sprintf(`{backend: ssh, command: 'exec 9> %[1]s/lock; flock 9; echo yes > %[1]s/started; sleep 600'}`, gates))
	testenv.Await(t, "the command to start", func() bool { return r.Read(gates+"/started") != "" })
	return func() bool { return exec.Command("flock", "-n", gates+"/lock", "true").Run() == nil }
}

// deleteFolder tries until it succeeds, since live processes add files meanwhile.
func deleteFolder(t *testing.T, dir string) {
	t.Helper()
	testenv.Await(t, "the folder to be deleted", func() bool { return os.RemoveAll(dir) == nil })
}

func awaitNoFerry(t *testing.T, r *rig.Rig) {
	t.Helper()
	testenv.Await(t, "the ferry to leave", func() bool { return len(processes(r, "ferry")) == 0 })
}

func TestAFerryStopsItsCommandAndLeavesOnceTheStateIsDeleted(t *testing.T) {
	slow(t)
	r := rig.New(t)
	r.Configure(hasty + listed(r, 1, host(t, r, box.Options{})))
	commandHasEnded := startLockedCommand(t, r)
	deleteFolder(t, r.Home)
	awaitNoFerry(t, r)
	if !commandHasEnded() {
		t.Error("the command has outlived its ferry")
	}
}

func TestAFerryThatAwaitsABootLeavesOnceItsRunIsDeleted(t *testing.T) {
	slow(t)
	r := rig.New(t)
	r.Configure(hasty + "vast: {poll_interval: 300ms}")
	server := market(t, r, vasttest.Config{Offers: []vasttest.Offer{{Price: 0.1, Flaw: vasttest.NeverBoots}}})
	run := r.Open(r.Submit("{backend: vast, command: 'true', burst: {budget: 1}}"))
	testenv.Await(t, "the ferry to wait for the boot", func() bool {
		state, err := run.State().Read()
		return err == nil && len(state.Value.Jobs) == 1 && state.Value.Jobs[0].Remote.Doing == "booting"
	})
	deleteFolder(t, run.Path())
	awaitNoFerry(t, r)
	testenv.Await(t, "gc to destroy the rental", func() bool {
		r.Run("gc")
		return len(rentals(server)) == 0
	})
}

// With an hour's heartbeat timeout, a ferry that waited for proof of the deletion would outlast the test.
func TestAFerryThatHasFinishedLeavesAtOnceAfterGC(t *testing.T) {
	slow(t)
	r := rig.New(t)
	r.Configure("heartbeat_timeout: 1h\n" + rig.Quick + listed(r, 1, host(t, r, box.Options{})))
	id := r.Submit("{backend: ssh, command: 'true'}")
	run := r.Open(id)
	r.Wait(0, id)
	r.Expect(0, "gc", "--all", id)
	if !run.Missing() {
		t.Fatal("gc has left the run")
	}
	awaitNoFerry(t, r)
}

func TestADeskStopsItsCommandAndLeavesOnceTheStateIsDeleted(t *testing.T) {
	slow(t)
	r := rig.New(t)
	r.Configure(hasty)
	joined(t, r, host(t, r, box.Options{}), login(t, r), "")
	commandHasEnded := startLockedCommand(t, r)
	desks := processes(r, "desk")
	if len(desks) != 1 {
		t.Fatalf("the desks are %v", desks)
	}
	deleteFolder(t, r.Home)
	testenv.Await(t, "the desk to leave", func() bool { return !slices.Contains(processes(r, "desk"), desks[0]) })
	if !commandHasEnded() {
		t.Error("the command has outlived its desk")
	}
}
