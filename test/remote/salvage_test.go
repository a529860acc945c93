package remote

import (
	"fmt"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func TestTheRentalOfADamagedRunIsDestroyedByItsLabel(t *testing.T) {
	t.Parallel()
	for command, damaged := range map[string]string{"cancel": "state/*.json", "gc": "run.json"} {
		t.Run(command, func(t *testing.T) {
			slow(t)
			r := rig.New(t)
			server := market(t, r, vasttest.Config{})
			id := r.Submit("{backend: vast, command: sleep 3600, burst: {budget: 1}}")
			r.Await(id, "the rental to work", runningOn("vast", 1))
			run := r.Open(id)
			foreign := server.AddForeign(id + ".1.fedsub-otherhom")
			r.Truncate(run.Path(damaged))

			r.Expect(0, command, id)
			if left := server.Instances(); len(left) != 1 || left[0].ID != foreign {
				t.Errorf("instances left: %+v", left)
			}
			ledger, err := rental.ReadLedger(run.Home, run.Market)
			rig.Must(t, err)
			if len(ledger.Rentals) != 1 || !ledger.Rentals[0].Closed {
				t.Errorf("the accounts are %+v", ledger.Rentals)
			}
			if ferries := processes(r, "ferry"); len(ferries) > 0 {
				t.Errorf("ferries %v are left", ferries)
			}
			rig.Equal(t, "what a tick has to say", "", r.Expect(0, "tick").Stderr)
		})
	}
}

func TestTheCommandOfADamagedRunOnAHostIsEndedWithoutItsFerry(t *testing.T) {
	slow(t)
	r, gates := rig.New(t), outside(t)
	r.Configure(rig.Quick + listed(r, 3, host(t, r, box.Options{})))
	// A command holds a lock for as long as it lives.
	spec := fmt.Sprintf(`{backend: ssh, command: 'flock %s/$FEDSUB_RUN sh -c "touch %[1]s/$FEDSUB_RUN.up; sleep 3600"'}`, gates)
	lives := func(id string) bool { return isLocked(t, filepath.Join(gates, id)) }
	lostState, lostBoth, whole := r.Submit(spec), r.Submit(spec), r.Submit(spec)
	for _, id := range []string{lostState, lostBoth, whole} {
		r.AwaitFile(filepath.Join(gates, id+".up"))
	}
	r.KillAll()
	r.Truncate(r.Open(lostState).Path("state", "*.json"))
	r.Truncate(r.Open(lostBoth).Path("state", "*.json"))
	r.Truncate(r.Open(lostBoth).Path("workers", "main.0", "*.json"))

	r.Expect(0, "cancel", lostState, lostBoth)
	rig.Equal(t, "which commands live", []bool{false, false, true}, []bool{lives(lostState), lives(lostBoth), lives(whole)})
	r.Expect(0, "cancel", whole)
}

func isLocked(t *testing.T, path string) bool {
	t.Helper()
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	rig.Must(t, err)
	defer func() { _ = syscall.Close(fd) }()
	return syscall.Flock(fd, syscall.LOCK_SH|syscall.LOCK_NB) != nil
}

func TestRemovingARunLeavesNoFerryBehind(t *testing.T) {
	slow(t)
	r := rig.New(t)
	r.Configure(brisk)
	market(t, r, vasttest.Config{})
	id := r.Submit("{backend: vast, command: sleep 3600, burst: {budget: 1}}")
	r.Await(id, "the rental to work", runningOn("vast", 1))
	// A frozen ferry has surely not seen the end of its job by the time that the run is removed.
	rig.Signal(processes(r, "ferry"), syscall.SIGSTOP)
	r.Expect(0, "cancel", id)
	r.Await(id, "the run to be cleaned up", func(s *view.Status) bool { return !s.Cleaning })
	if len(processes(r, "ferry")) == 0 {
		t.Fatal("no ferry has outlived its job")
	}
	r.Expect(0, "gc", "--all", id)
	if ferries := processes(r, "ferry"); len(ferries) > 0 || r.Exists(filepath.Join(r.Home, "runs", id)) {
		t.Errorf("ferries %v are left, or the run's folder is", ferries)
	}
}
