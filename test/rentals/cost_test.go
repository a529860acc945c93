package rentals

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/market"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
	"github.com/fedsub/fedsub/vast/vasttest"
)

// rehearse starts `fedsub rehearse` for the user, and returns its address and what ends it and reads its bill.
func rehearse(t *testing.T, r *rig.Rig) (url string, end func() (bill float64)) {
	server := r.Command("rehearse")
	pipe, err := server.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, server.Start())
	output := bufio.NewReader(pipe)
	line, err := output.ReadString('\n')
	rig.Must(t, err)
	variables := strings.Fields(line)[1:]
	r.Env = append(r.Env, variables...)
	return strings.TrimPrefix(variables[0], "VAST_URL="), func() (bill float64) {
		rig.Must(t, server.Process.Signal(syscall.SIGINT))
		rest, _ := io.ReadAll(output)
		rig.Must(t, server.Wait())
		_, last, _ := strings.Cut(string(rest), "pretend bill: $")
		rig.Mentions(t, last, "not destroyed: 0")
		_, err := fmt.Sscanf(last, "%f", &bill)
		rig.Must(t, err)
		return bill
	}
}

func TestTheAccountOfAnOrdinaryRehearsalEndsNearItsBill(t *testing.T) {
	r := newUser(t)
	r.Configure("") // so fedsub keeps to vast's own pace, as the rehearsal demands
	_, end := rehearse(t, r)
	status := r.Wait(0, r.Submit(`{backend: vast, count: 2, command: toy, env: {TOY_SIZE: 1000000, TOY_BEFORE: sleep 1}, federate: {rounds: 10}, burst: {budget: 1}}`))
	r.CheckModel(status, toy.Everyone(2, 10))
	const printedTo = 0.00005
	bill := end()
	t.Logf("the account is $%.4f, and the bill $%.4f", status.Cost, bill)
	if status.Cost < bill-printedTo || status.Cost > 1.2*bill || status.Reserved != 0 {
		t.Errorf("the account is $%v with $%v reserved, and the bill $%v", status.Cost, status.Reserved, bill)
	}
}

func TestARehearsalLimitsCalls(t *testing.T) {
	url, end := rehearse(t, newUser(t))
	defer end()
	search := func() int {
		answer, err := http.Post(url+"/api/v0/bundles/", "application/json", strings.NewReader(`{"datacenter": {"eq": true}, "dlperf": {"gte": 10}}`))
		rig.Must(t, err)
		defer answer.Body.Close()
		return answer.StatusCode
	}
	rig.Equal(t, "the first search", http.StatusOK, search())
	testenv.Await(t, "a search to be too soon", func() bool { return search() == http.StatusTooManyRequests })
}

func TestWhatARentalDownloadsItselfIsCounted(t *testing.T) {
	r := newUser(t)
	server := market.Start(t, r, vasttest.Config{Offers: []vasttest.Offer{{Price: 0.4, DownPrice: 0.01}}})
	server.Inject(vasttest.Charges, vasttest.BadKey403, vasttest.Always) // as for a key without billing_read
	rig.Mentions(t, r.Run("doctor").Stdout, "billing_read")
	id := r.Submit("{backend: vast, command: 'sleep 600', burst: {budget: 1}}")
	r.Start("wait", id)
	before := r.Await(id, "the command to start", func(s *view.Status) bool { return s.Workers[0].State == "running" })
	if before.Cost > 0.15 || before.Reserved < 0.15 || before.Reserved > 0.21 {
		t.Errorf("$%v are spent and $%v reserved, at $0.41 an hour", before.Cost, before.Reserved)
	}
	rig.Mentions(t, r.Expect(0, "status", id).Stdout, " reserved")

	machine := server.Instances()[0].Machine
	rig.Must(t, machine.Download(50e9))
	r.Await(id, "50 GB to be counted", func(s *view.Status) bool { return s.Cost > before.Cost+0.49 })
	rig.Must(t, machine.Download(30e9))
	rig.Mentions(t, r.Wait(3, id).Reason, "budget of $1.00")
	rig.Equal(t, "the rentals", 1, len(server.History()))
}

func TestABillThatLagsIsNotBelievedUntilItHasCaughtUp(t *testing.T) {
	r := newUser(t)
	server := market.Start(t, r, vasttest.Config{ImageGB: 1, Offers: []vasttest.Offer{{Price: 36, DownPrice: 0.1}}})
	server.Inject(vasttest.Charges, vasttest.ChargesLag, vasttest.Always)
	id := r.Submit("{backend: vast, command: 'sleep 5', burst: {budget: 50}}")
	if cost := r.Wait(0, id).Cost; cost < 1 || server.Count(vasttest.Charges) == 0 {
		t.Fatalf("the account is $%v, which lacks the worst case of $1 for the image", cost)
	}
	server.Heal()
	testenv.Await(t, "a later tick to settle the account", func() bool {
		r.Expect(0, "tick")
		return r.Status(id).Cost < 1.2*server.Spent()
	})
}
