package rentals

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/market"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func TestTheUsersOwnMistakeStopsAfterTwoTriesAndBansNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		set, failingHosts string
		flaw              vasttest.Flaw
		reason            []string
	}{
		"a mistyped tag":  {set: "burst.image=pytorch/pytorch:lastest", reason: []string{"Check burst.image", "lastest not found", "boot.log"}},
		"a private image": {set: "burst.image=me/private", reason: []string{"burst.login", "pull access denied"}},
		"a precheck":      {set: "precheck=test ! -e /venv/main/lib/torch.py", reason: []string{"Check precheck", "code 1"}},
		"a wrong torch":   {set: "retries=0", failingHosts: ".*", reason: []string{"burst.image suits", "cannot run a kernel"}},
		"a firewall":      {set: "burst.boot_timeout=15s", flaw: vasttest.SSHBlocked, reason: []string{"high ports", "SSH does not answer"}},
	} {
		t.Run(name, func(t *testing.T) {
			r, image := newUser(t), imageWithTorch(t, c.failingHosts)
			server := market.Start(t, r, vasttest.Config{
				MissingImages: []string{"pytorch/pytorch:lastest"}, PrivateImages: map[string]string{"me/private": "a login"}, Folders: image,
			})
			server.Spoil(c.flaw, c.flaw)
			id := r.Submit(trivial, "--set", c.set)
			rig.Mentions(t, r.Wait(3, id).Reason, append(c.reason, "2 machines failed alike and none is blamed")...)
			if rented, banned := len(server.History()), bans(r); rented != 2 || len(banned) > 0 {
				t.Errorf("%d machines were rented, and these are banned: %v", rented, banned)
			}
			rig.Must(t, os.Remove(image["/venv/main"]+"/lib/torch.py"))
			r.Expect(0, "resume", id, "--set", "burst.image=ubuntu", "--set", "burst.boot_timeout=5m", "--wait")
			if offers := rentedOffers(server); len(offers) != 3 || offers[2] != offers[0] {
				t.Errorf("the mended run did not get the best offer: %v", offers)
			}
		})
	}
}

func TestAMistakeStopsOnlyTheRentingOfARunThatHasAHome(t *testing.T) {
	r, gates := newUser(t), t.TempDir()
	server := market.Start(t, r, vasttest.Config{MissingImages: []string{"typo"}})
	id := r.Submit(fmt.Sprintf(`{count: 2, command: toy, env: {TOY_BEFORE: '%s'}, federate: {rounds: 2}, burst: {budget: 1, min_workers: 1, image: typo}}`, until(gates+"/go")))
	r.Start("wait", id)
	r.Await(id, "the mistake to show", func(s *view.Status) bool { return strings.Contains(strings.Join(s.Troubles, ""), "Check burst.image") })
	write(t, gates+"/go", "")
	r.CheckModel(r.Wait(0, id), toy.Everyone(2, 2))
	rig.Equal(t, "the rentals", 2, len(server.History()))
}

func TestAMachineIsBannedOnceAnotherDoesBetterAndCanBeForgiven(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flaw                 vasttest.Flaw
		failingHosts, reason string
	}{
		"it cannot pull the image": {flaw: vasttest.BadImage, reason: "not found"},
		"torch cannot use its GPU": {failingHosts: "rental-9001", reason: "cannot run a kernel"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newUser(t)
			server := market.Start(t, r, vasttest.Config{
				Offers: []vasttest.Offer{{ID: 1, Machine: 51, Price: 0.1}, {ID: 2, Machine: 52, Price: 0.2}}, Folders: imageWithTorch(t, c.failingHosts),
			})
			server.Spoil(c.flaw)
			r.Wait(0, r.Submit(trivial, "--set", "retries=0"))
			if banned := bans(r); len(banned) != 1 || banned[0].Machine != 51 || time.Until(banned[0].Until) < 6*24*time.Hour {
				t.Fatalf("bans: %+v", banned)
			}
			rig.Mentions(t, r.Expect(0, "offers", "job.yaml").Stdout, "BANNED MACHINE", "\n51 ", c.reason, "--forgive")
			rig.Mentions(t, r.Expect(0, "offers", "--forgive").Stderr, "forgave 1 machine")
			r.Wait(0, r.Submit(trivial))
			rig.Equal(t, "the offers", []int64{1, 2, 1}, rentedOffers(server))
		})
	}
}

func TestAFailedBootShowsVastsLog(t *testing.T) {
	r := newUser(t)
	server := market.Start(t, r, vasttest.Config{})
	server.Spoil(vasttest.CannotStart)
	id := r.Submit(trivial)
	r.Wait(0, id)
	log := r.Open(id).JobPath(1, "boot.log")
	rig.Mentions(t, r.Read(log), "Pulling pytorch/pytorch", "OCI runtime create failed")
	rig.Mentions(t, r.Expect(0, "events", id).Stdout, log)
}

func TestABusyAPICondemnsNoRental(t *testing.T) {
	t.Parallel()
	for name, flaw := range map[string]vasttest.Flaw{"with curl": "", "without": vasttest.NoHTTPTools} {
		t.Run(name, func(t *testing.T) {
			r := newUser(t)
			server := market.Start(t, r, vasttest.Config{})
			server.Spoil(flaw)
			server.Inject(vasttest.SelfShow, vasttest.RateLimitDetail, vasttest.Always)
			firstCall := sync.OnceValue(time.Now)
			server.Before(func(request vasttest.Request) {
				if request.Call == vasttest.SelfShow && time.Since(firstCall()) > 20*time.Second {
					server.Heal()
				}
			})
			r.Wait(0, r.Submit(trivial))
			if rented, banned := len(server.History()), bans(r); rented != 1 || len(banned) > 0 {
				t.Errorf("%d machines were rented, and these are banned: %v", rented, banned)
			}
		})
	}
}

func TestALostBidBansNothing(t *testing.T) {
	t.Parallel()
	for _, flaw := range []vasttest.Flaw{vasttest.Outbid, vasttest.OutbidWaiting} {
		t.Run(string(flaw), func(t *testing.T) {
			r, gates := newUser(t), t.TempDir()
			server := market.Start(t, r, vasttest.Config{})
			id := r.Submit(fmt.Sprintf(`{backend: vast, retries: 0, command: '! mkdir %s/there || sleep 600', burst: {budget: 1, interruptible: true}}`, gates))
			r.AwaitFile(gates + "/there")
			server.Afflict(9001, flaw)
			r.Wait(0, id)
			if offers, banned := rentedOffers(server), bans(r); len(offers) != 2 || offers[0] != offers[1] || len(banned) > 0 {
				t.Errorf("it rented the offers %v, and these are banned: %v", offers, banned)
			}
		})
	}
}
