// Package market gives a test's user a stand-in for vast.ai, and holds every such test to the promises about money.
package market

import (
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/vast/vasttest"
)

// Start serves rentals that have the user's programs, and cannot see the user's files. When the test ends
// none may be left, and each submission's bill must be within its budget and within fedsub's account.
func Start(t *testing.T, r *rig.Rig, config vasttest.Config) *vasttest.Server {
	t.Helper()
	config.Machines, config.Hide = true, []string{r.Root}
	config.Env = append(config.Env, "PATH="+rig.Bin(t)+":/usr/bin:/bin")
	return StartAsIs(t, r, config)
}

// StartAsIs is Start with nothing added to config, so its rentals may have no machines.
func StartAsIs(t *testing.T, r *rig.Rig, config vasttest.Config) *vasttest.Server {
	t.Helper()
	server, err := vasttest.Start(config)
	rig.Must(t, err)
	t.Cleanup(func() {
		defer server.Close()
		if t.Failed() {
			return
		}
		if left := Rentals(server); len(left) > 0 {
			t.Errorf("rentals were left: %+v", left)
		}
		checkBills(t, r, server)
	})
	r.Env = append(r.Env, "VAST_URL="+server.URL, "VAST_API_KEY="+server.Key)
	return server
}

// Rentals lists the instances that exist, and that a test has not added itself.
func Rentals(server *vasttest.Server) []vasttest.Instance {
	return slices.DeleteFunc(server.Instances(), func(i vasttest.Instance) bool { return i.Foreign })
}

// totals are one submission's, in dollars. The account includes what its leases still hold.
type totals struct{ bill, account, budget float64 }

func checkBills(t *testing.T, r *rig.Rig, server *vasttest.Server) {
	if server.Spent() == 0 || !r.Exists(r.Home) {
		return
	}
	for submission, sum := range sumBySubmission(t, r, server) {
		if sum.bill > sum.budget || sum.bill > sum.account {
			t.Errorf("%s was billed $%v, with a budget of $%v and an account of $%v", submission, sum.bill, sum.budget, sum.account)
		}
	}
}

func sumBySubmission(t *testing.T, r *rig.Rig, server *vasttest.Server) map[string]totals {
	home, err := store.Open(sys.Real(), r.Home)
	rig.Must(t, err)
	ledger, err := rental.ReadLedger(home, server.URL)
	rig.Must(t, err)
	ids, err := home.Runs()
	rig.Must(t, err)
	sums := map[string]totals{}
	for _, id := range ids {
		run, err := home.Run(id)
		if err != nil {
			continue // the test has damaged it
		}
		state, err := run.State().Read()
		if err != nil {
			continue
		}
		sum, spend := sums[run.Submission], ledger.Spend(&run.Run, home.Now())
		sum.bill += billOf(server, id)
		sum.account += spend.Run + spend.Reserved
		sum.budget = max(sum.budget, state.Value.Budget)
		sums[run.Submission] = sum
	}
	return sums
}

func billOf(server *vasttest.Server, run string) (dollars float64) {
	for _, instance := range server.History() {
		if strings.HasPrefix(instance.Label, run+".") {
			dollars += instance.Cost
		}
	}
	return dollars
}
