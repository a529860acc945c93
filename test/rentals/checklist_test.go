package rentals

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/market"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/vast/vasttest"
)

var (
	firstSpec     = regexp.MustCompile("(?s)```yaml\n(.*?)```")
	dollarCommand = regexp.MustCompile(`fedsub (submit job.yaml .*burst.budget=1 .*)`)
)

func TestTheManualsFirstRunRentsOneMachineForADollar(t *testing.T) {
	r := newUser(t)
	server := market.Start(t, r, vasttest.Config{Offers: vasttest.MixedOffers()})
	page, err := os.ReadFile("../../docs/bursting.md")
	rig.Must(t, err)
	rig.Mentions(t, string(page), "not against the live service")
	r.Write("job.yaml", string(firstSpec.FindSubmatch(page)[1]))
	r.Write("train.py", "")
	args := strings.Fields(string(dollarCommand.FindSubmatch(page)[1]))
	r.Expect(0, append(args, "--set", "command=toy", "--set", "federate.rounds=2")...)
	if status := r.Status("job"); status.Budget != 1 || status.Round != 2 || len(server.History()) != 1 {
		t.Errorf("a budget of $%v, %d rounds and %d rentals", status.Budget, status.Round, len(server.History()))
	}
}
