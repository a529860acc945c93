package remote

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
	"github.com/fedsub/fedsub/vast/vasttest"
)

// once is a run of one rented worker that notes each time that its command starts.
func once(tally, rest string) string {
	return fmt.Sprintf("{backend: vast, command: 'echo ran >> %s/ran; %s', burst: {budget: 1, boot_timeout: 25s}}", tally, rest)
}

// settled checks what must hold after every mishap.
func settled(t *testing.T, r *rig.Rig, server *vasttest.Server, tally string, runs int) {
	t.Helper()
	if left := rentals(server); len(left) > 0 {
		t.Errorf("rentals were left: %+v", left)
	}
	noDoubles(t, server)
	if server.Spent() > 1 {
		t.Errorf("the meter shows $%v, over the budget", server.Spent())
	}
	if got := strings.Count(r.Read(tally+"/ran"), "ran"); got != runs {
		t.Errorf("the command ran %d times, not %d", got, runs)
	}
}

func TestEveryFailureOfTheAPIEndsWithNoRental(t *testing.T) {
	slow(t)
	general := []vasttest.Fault{
		vasttest.BadKey, vasttest.BadKey401, vasttest.BadKey403, vasttest.TwoFactor, vasttest.RateLimit, vasttest.RateLimitDetail,
		vasttest.RateLimitText, vasttest.Gateway, vasttest.Unavailable, vasttest.GatewayAfter, vasttest.GarbledAfter,
		vasttest.Drop, vasttest.DropAfter, vasttest.Refusal,
	}
	cases := map[string]func(*vasttest.Server){
		"search quota": func(s *vasttest.Server) { s.Inject(vasttest.Search, vasttest.SearchQuota, 2) },
		"taken offers": func(s *vasttest.Server) {
			s.Inject(vasttest.Search, vasttest.TakenOffers, 1)
			for _, fault := range []vasttest.Fault{vasttest.OfferGone, vasttest.OfferGone404, vasttest.OfferGone410, vasttest.GPUConflict, vasttest.BadArgs} {
				s.Inject(vasttest.Create, fault, 1)
			}
		},
		"refused but created":               func(s *vasttest.Server) { s.Inject(vasttest.Create, vasttest.RefusedButCreated, 1) },
		"never appears":                     func(s *vasttest.Server) { s.Inject(vasttest.Create, vasttest.NeverAppears, 1) },
		"create times out":                  func(s *vasttest.Server) { s.Inject(vasttest.Create, vasttest.Hang, 1) },
		"create times out after the effect": func(s *vasttest.Server) { s.Inject(vasttest.Create, vasttest.HangAfter, 1) },
		"unclear and unlisted": func(s *vasttest.Server) {
			s.Inject(vasttest.Create, vasttest.GatewayAfter, 1)
			s.Inject(vasttest.List, vasttest.EmptyList, 1)
		},
	}
	for _, fault := range general {
		cases[string(fault)] = func(s *vasttest.Server) {
			for _, call := range []vasttest.Call{vasttest.Search, vasttest.Create, vasttest.List, vasttest.Destroy, vasttest.Attach, vasttest.Charges} {
				s.Inject(call, fault, 1)
			}
		}
	}
	for name, inject := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, tally := rig.New(t), outside(t)
			server := market(t, r, vasttest.Config{Pace: 0.01})
			inject(server)
			r.Wait(0, r.Submit(once(tally, "true"), "--set", "burst.boot_timeout=2m"))
			settled(t, r, server, tally, 1)
		})
	}
}

func TestNoCreditEndsTheRunResumable(t *testing.T) {
	slow(t)
	r, tally := rig.New(t), outside(t)
	server := market(t, r, vasttest.Config{})
	server.Inject(vasttest.Create, vasttest.NoCredit, 1)
	id := strings.TrimSpace(r.Run("submit", r.Write("job.yaml", once(tally, "true"))).Stdout)
	if status := r.Wait(3, id); !strings.Contains(status.Reason, "credit") || server.Count(vasttest.Create) != 1 {
		t.Errorf("after %d creates: %s", server.Count(vasttest.Create), status.Reason)
	}
	r.Expect(0, "resume", id, "--wait")
	settled(t, r, server, tally, 1)
}

func TestABadMachineIsReplacedAndRemembered(t *testing.T) {
	slow(t)
	for _, flaw := range []vasttest.Flaw{
		vasttest.NeverBoots, vasttest.BadImage, vasttest.CannotStart, vasttest.BornStopped, vasttest.Overpriced,
		vasttest.NoKey, vasttest.NoRoute, vasttest.BrokenGPU, vasttest.SSHBlocked,
	} {
		t.Run(string(flaw), func(t *testing.T) {
			t.Parallel()
			r, tally := rig.New(t), outside(t)
			server := market(t, r, vasttest.Config{Offers: []vasttest.Offer{{Price: 0.1, Flaw: flaw}, {Price: 0.2}}})
			r.Wait(0, r.Submit(once(tally, "true")))
			r.Wait(0, r.Submit(once(tally, "true")))
			if history := server.History(); len(history) != 3 || history[1].Offer == history[0].Offer || history[2].Offer == history[0].Offer {
				t.Errorf("rentals: %+v", history)
			}
			settled(t, r, server, tally, 2)
		})
	}
}

func TestARentalWhoseCheckNeverEndsIsReplaced(t *testing.T) {
	slow(t)
	r, tally := rig.New(t), outside(t)
	server := market(t, r, vasttest.Config{})
	spec := fmt.Sprintf(`{backend: vast, command: 'echo ran >> %[1]s/ran', precheck: 'if mkdir %[1]s/first; then sleep 600; fi',
		burst: {budget: 1, boot_timeout: 10s}}`, tally)
	rig.Mentions(t, r.Wait(0, r.Submit(spec)).Workers[0].Attempts[0].Reason, "took longer than boot_timeout")
	settled(t, r, server, tally, 1)
}

func TestAFerrysLastTickRentsTheReplacement(t *testing.T) {
	slow(t)
	r, tally := rig.New(t), outside(t)
	server := market(t, r, vasttest.Config{Offers: []vasttest.Offer{{Price: 0.1, Flaw: vasttest.NoKey}, {Price: 0.2}}})
	server.Before(func(request vasttest.Request) {
		if request.Call == vasttest.Search {
			time.Sleep(2 * time.Second) // longer than a ferry takes to see that its job is gone
		}
	})
	id := r.Submit(once(tally, "true"))
	testenv.Await(t, "the ferries to leave", func() bool { return len(server.History()) > 0 && len(r.Processes()) == 0 })
	if status := r.Status(id); status.State != record.Finished {
		t.Fatalf("with nobody watching the run is %s: %s", status.State, status.Reason)
	}
	settled(t, r, server, tally, 1)
}

func TestAnAwkwardMachineStillServes(t *testing.T) {
	slow(t)
	for _, flaw := range []vasttest.Flaw{
		vasttest.NoCurl, vasttest.NoHTTPTools, vasttest.KeyIgnored, vasttest.BadKeyModes, vasttest.NoDirectPort, vasttest.DirectBlocked, vasttest.Ghost,
	} {
		t.Run(string(flaw), func(t *testing.T) {
			t.Parallel()
			r, tally := rig.New(t), outside(t)
			server := market(t, r, vasttest.Config{})
			server.Spoil(flaw)
			r.Wait(0, r.Submit(once(tally, "true")))
			if n := len(server.History()); n != 1 {
				t.Errorf("it took %d rentals", n)
			}
			settled(t, r, server, tally, 1)
		})
	}
}

func TestARentalThatDiesInMidRunCostsNoRetry(t *testing.T) {
	slow(t)
	for _, flaw := range []vasttest.Flaw{vasttest.Outbid, vasttest.OutbidWaiting, vasttest.Exited, vasttest.Frozen, vasttest.Offline, vasttest.Unknown} {
		t.Run(string(flaw), func(t *testing.T) {
			t.Parallel()
			r, gates := rig.New(t), outside(t)
			server := market(t, r, vasttest.Config{})
			id := r.Submit(fmt.Sprintf(`{backend: vast, command: toy, retries: 0, federate: {rounds: 3},
				env: {TOY_BEFORE: '[ $FEDSUB_ROUND$FEDSUB_ATTEMPT != 21 ] || { touch %s/there; sleep 600; }'}, burst: {budget: 1, interruptible: true}}`, gates))
			testenv.Await(t, "round 2", func() bool { _, err := os.Stat(gates + "/there"); return err == nil })
			server.Afflict(server.Instances()[0].ID, flaw)
			r.CheckModel(r.Wait(0, id), toy.Everyone(1, 3))
			noDoubles(t, server)
		})
	}
}

func TestKilledAtEveryCallFedsubLeaksNothing(t *testing.T) {
	slow(t)
	for _, call := range []vasttest.Call{vasttest.Search, vasttest.Create, vasttest.List, vasttest.Destroy} {
		for _, when := range []string{"before", "after"} {
			t.Run(when+" "+string(call), func(t *testing.T) {
				t.Parallel()
				r, tally := rig.New(t), outside(t)
				server := market(t, r, vasttest.Config{})
				var first sync.Once
				var killed atomic.Bool
				hook := map[string]func(func(vasttest.Request)){"before": server.Before, "after": server.After}[when]
				hook(func(request vasttest.Request) {
					if request.Call == call {
						first.Do(func() { r.KillAll(); killed.Store(true) })
					}
				})
				r.Run("submit", r.Write("job.yaml", once(tally, "true")), "--wait")
				testenv.Await(t, "the kill", killed.Load)
				r.Wait(0, "job")
				settled(t, r, server, tally, 1)
			})
		}
	}
}

func TestANewFerryTakesUpARunningCommand(t *testing.T) {
	slow(t)
	r, tally := rig.New(t), outside(t)
	server := market(t, r, vasttest.Config{})
	id := r.Submit(once(tally, "echo early; "+until(tally+"/go")+"; echo late"))
	testenv.Await(t, "the command to start", func() bool { return r.Read(tally+"/ran") != "" })
	r.KillAll()
	r.Expect(0, "tick")
	testenv.Await(t, "the tick's ferry", func() bool { return len(processes(r, "ferry")) == 1 })
	server.Instances()[0].Machine.CutConnections()
	touch(t, tally+"/go")
	status := r.Await(id, "the run to end under that ferry alone", func(s *view.Status) bool { return s.State.Ended() && !s.Cleaning })
	if attempts := status.Workers[0].Attempts; status.State != record.Finished || len(attempts) != 1 || r.Read(attempts[0].Log) != "early\nlate\n" {
		t.Errorf("%s with attempts %+v", status.State, attempts)
	}
	settled(t, r, server, tally, 1)
}

func TestACommandOutlivesAFerryThatIsSlowToBeReplaced(t *testing.T) {
	slow(t)
	r, tally := rig.New(t), outside(t)
	r.Configure(brisk)
	server := market(t, r, vasttest.Config{})
	id := r.Submit(once(tally, until(tally+"/go")))
	testenv.Await(t, "the command to start", func() bool { return r.Read(tally+"/ran") != "" })
	r.KillAll()
	// Like those of agents on the cluster, ticks without the key cannot start a ferry.
	r.Env = append(r.Env, "VAST_API_KEY=")
	r.Expect(5, "wait", id, "--timeout", "20s")
	r.Env = r.Env[:len(r.Env)-1]
	touch(t, tally+"/go")
	r.Wait(0, id)
	settled(t, r, server, tally, 1)
}

func TestEveryEndingDestroys(t *testing.T) {
	slow(t)
	r, tally := rig.New(t), outside(t)
	server := market(t, r, vasttest.Config{})
	failed := r.Wait(3, r.Submit(once(tally, `printf "\033[31mboom\n"; exit 7`), "--set", "retries=1"))
	if shown := r.Expect(0, "logs", failed.ID).Stdout + r.Expect(0, "status", failed.ID).Stdout; !strings.Contains(shown, "boom") || strings.Contains(shown, "\033") {
		t.Errorf("the failed attempt's log is lost, or reaches the screen raw: %q", shown)
	}
	id := r.Submit(once(tally, `trap "echo INT > `+tally+`/signal" INT; touch `+tally+`/ready; sleep 600`))
	testenv.Await(t, "the command to start", func() bool { _, err := os.Stat(tally + "/ready"); return err == nil })
	r.Expect(0, "cancel", id, "--signal", "INT")
	if r.Read(tally+"/signal") != "INT\n" {
		t.Error("the command did not get the signal")
	}
	settled(t, r, server, tally, 3)
}

func TestARentalDestroysItselfIfTheLoginNodeDies(t *testing.T) {
	slow(t)
	r, tally := rig.New(t), outside(t)
	r.Configure("vast: {poll_interval: 300ms, lease: 6s}")
	server := market(t, r, vasttest.Config{})
	server.After(func(request vasttest.Request) {
		if request.Call == vasttest.Create {
			r.KillAll()
		}
	})
	r.Run("submit", r.Write("job.yaml", once(tally, "true")))
	testenv.Await(t, "the lease to run out", func() bool { history := server.History(); return len(history) == 1 && history[0].SelfDestroyed })
	settled(t, r, server, tally, 0)
}

func TestAnOrderThatIsAlwaysRefusedIsSeldomRepeated(t *testing.T) {
	slow(t)
	r := rig.New(t)
	server := market(t, r, vasttest.Config{})
	server.Inject(vasttest.Create, vasttest.BadArgs, vasttest.Always)
	id := r.Submit("{backend: vast, command: 'true', burst: {budget: 5}}")
	r.Start("wait", id)
	run := r.Open(id)
	testenv.Await(t, "a pause of over 20 poll intervals", func() bool {
		v, err := run.State().Read()
		return err == nil && time.Until(v.Value.Holds["vast"].Until) > 6*time.Second
	})
	if searches := server.Count(vasttest.Search); searches != 2 {
		t.Errorf("the pause came after %d searches", searches)
	}
}

func TestTheBudgetHoldsAndTheRunCanBeResumed(t *testing.T) {
	slow(t)
	// At a cent a second, 40 cents pay for a first lease and part of its renewal.
	for name, setup := range map[string]struct{ config, budget, reason string }{
		"budget":       {"", "0.40", "budget of $0.40"},
		"daily budget": {", daily_budget: 0.40", "5", "daily_budget"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, gates := rig.New(t), outside(t)
			r.Configure("notify: {command: 'echo $FEDSUB_EVENT >> told'}\nstop_grace: 1s\nvast: {poll_interval: 300ms, lease: 30s" + setup.config + "}")
			server := market(t, r, vasttest.Config{ImageGB: 10, Offers: []vasttest.Offer{{Price: 36, DownPrice: 0.001, UpPrice: 0.001}}})
			id := r.Submit(fmt.Sprintf("{backend: vast, command: toy, env: {TOY_BEFORE: '[ $FEDSUB_ROUND != 3 ] || %s'}, federate: {rounds: 3}, burst: {budget: %s}}", until(gates+"/go"), setup.budget))
			status := r.Wait(3, id)
			if spent := server.Spent(); spent > 0.40 || spent < 0.2 || status.Round != 2 || !strings.Contains(status.Reason, setup.reason) {
				t.Fatalf("stopped in round %d with the meter at $%v: %s", status.Round+1, spent, status.Reason)
			}
			testenv.Await(t, "three notices", func() bool { return len(strings.Fields(r.Read("told"))) >= 3 })
			if told := slices.Sorted(strings.FieldsSeq(r.Read("told"))); !slices.Equal(told, []string{"budget", "ended", "renting"}) {
				t.Errorf("notices: %v", told)
			}
			touch(t, gates+"/go")
			r.Configure(rig.Quick)
			r.Expect(0, "resume", id, "--budget", "50", "--wait")
			r.CheckModel(r.Status(id), toy.Everyone(1, 3))
		})
	}
}

func TestTrafficThatWasNotReservedIsCounted(t *testing.T) {
	slow(t)
	r := rig.New(t)
	server := market(t, r, vasttest.Config{Offers: []vasttest.Offer{{Price: 0.01, DownPrice: 1}}})
	server.Inject(vasttest.Charges, vasttest.Unavailable, vasttest.Always) // so that the account is fedsub's own count
	id := r.Submit("{backend: vast, command: 'sleep 600', burst: {budget: 20}}")
	r.Await(id, "the command to start", runningOn("vast", 1))
	// No file of the run has moved, but fedsub itself has. The image is taken to cost $10.
	received, _ := server.Instances()[0].Machine.Traffic()
	r.Expect(0, "cancel", id)
	if cost, least := r.Status(id).Cost, 10+0.9*float64(received)/1e9; cost < least {
		t.Errorf("fedsub counts $%v, and the traffic alone was $%v", cost, least)
	}
}

func TestTimeBeyondALeaseIsCounted(t *testing.T) {
	slow(t)
	r := rig.New(t)
	r.Configure("vast: {poll_interval: 300ms, lease: 15s}")
	server := market(t, r, vasttest.Config{Offers: []vasttest.Offer{{Price: 36}}})
	server.Inject(vasttest.Destroy, vasttest.Unavailable, vasttest.Always)
	server.Inject(vasttest.SelfDestroy, vasttest.Unavailable, vasttest.Always)
	id := r.Submit("{backend: vast, command: 'true', burst: {budget: 5}}")
	least := r.Await(id, "the command to end", rig.Ended).Cost + 0.20 // five seconds more than a lease
	testenv.Await(t, "the lease to be long over", func() bool { return server.Spent() > least+0.03 })
	r.Run("tick")
	server.Heal()
	if cost := r.Wait(0, id).Cost; cost < least {
		t.Errorf("fedsub counts $%v, and the meter $%v", cost, server.Spent())
	}
}

func TestWithoutMoneyTheRunGoesOnAtHome(t *testing.T) {
	slow(t)
	r := rig.New(t)
	server := market(t, r, vasttest.Config{})
	status := r.Wait(0, r.Submit("{count: 2, command: toy, federate: {rounds: 2}, burst: {budget: 0.001, min_workers: 1}}"))
	r.CheckModel(status, toy.Everyone(2, 2))
	if len(server.History()) > 0 {
		t.Error("a machine was rented that the budget could not pay for")
	}
}

func TestStraysAreSweptAndNothingElse(t *testing.T) {
	slow(t)
	r := rig.New(t)
	server := market(t, r, vasttest.Config{})
	id := r.Submit("{command: 'true'}")
	r.Wait(0, id)
	home := r.Open(id).Home
	server.AddForeign(home.JobName(id, 1))
	server.AddForeign(home.JobName("deleted-run", 4))
	others := []string{"", "mine", id + ".1.fedsub-otherone", home.JobName(id, 1) + "x"}
	for _, label := range others {
		server.AddForeign(label)
	}
	r.Expect(0, "gc")
	var left []string
	for _, instance := range server.Instances() {
		left = append(left, instance.Label)
	}
	if strings.Join(left, "|") != strings.Join(others, "|") {
		t.Errorf("left %q, not %q", left, others)
	}
}

func TestAnOutageOfVastOrSSHStopsNothing(t *testing.T) {
	slow(t)
	r, gates := rig.New(t), outside(t)
	server := market(t, r, vasttest.Config{})
	id := r.Submit(fmt.Sprintf("{backend: vast, command: toy, env: {TOY_BEFORE: '[ $FEDSUB_ROUND = 0 ] || %s'}, federate: {rounds: 3}, burst: {budget: 1}}", until(gates+"/$FEDSUB_ROUND")))
	r.Await(id, "the first model", func(s *view.Status) bool { return s.Model != "" })
	server.Inject(vasttest.List, vasttest.Unavailable, vasttest.Always)
	touch(t, gates+"/1")
	r.Await(id, "a round during the outage", func(s *view.Status) bool {
		return s.Round == 1 && strings.Contains(s.Reason, "vast.ai cannot be reached")
	})
	server.Heal()
	instance := server.Instances()[0]
	server.Afflict(instance.ID, vasttest.SSHBlocked)
	instance.Machine.CutConnections()
	touch(t, gates+"/2")
	r.Await(id, "the outage of SSH to show", func(s *view.Status) bool { return strings.Contains(s.Reason, "cannot be reached over SSH") })
	server.Afflict(instance.ID, "")
	touch(t, gates+"/3")
	status := r.Wait(0, id)
	r.CheckModel(status, toy.Everyone(1, 3))
	if len(server.History()) != 1 || len(status.Workers[0].Attempts) != 1 {
		t.Errorf("it took %d rentals and %d attempts", len(server.History()), len(status.Workers[0].Attempts))
	}
}

func TestAHostileRentalStaysWithinItsBounds(t *testing.T) {
	slow(t)
	r := rig.New(t)
	market(t, r, vasttest.Config{})
	status := r.Wait(3, r.Submit(`{backend: vast, command: 'head -c 3000000 /dev/zero > big', outputs: [big], burst: {budget: 1, max_output: 2M, rescue_time: 1s}}`))
	if !strings.Contains(status.Reason, "max_output") || r.Read("big") != "" || len(status.Workers[0].Attempts) != 1 {
		t.Errorf("outputs over the limit: %s", status.Reason)
	}
	r.Write("keep", "mine")
	r.Wait(0, r.Submit(`{backend: vast, command: 'mkdir out; ln -s ../keep out/link; ln -s / out/root; echo theirs | tee keep out/file', outputs: [out], burst: {budget: 1}}`))
	if entries, _ := os.ReadDir(r.Path("out")); len(entries) != 1 || r.Read("out/file") != "theirs\n" || r.Read("keep") != "mine" {
		t.Errorf("fetched %v, and keep holds %q", entries, r.Read("keep"))
	}
	status = r.Wait(3, r.Submit(`{backend: vast, retries: 0, command: toy, env: {TOY_AFTER: '[ $FEDSUB_ROUND = 0 ] || truncate -s 1G $FEDSUB_OUTPUT'}, federate: {rounds: 1}, burst: {budget: 1}}`))
	if !strings.Contains(status.Reason, "at most") {
		t.Errorf("an update of 1 GB: %s", status.Reason)
	}
}

func TestARentalThatSitsIdleIsDestroyedAndNotRentedAgain(t *testing.T) {
	slow(t)
	r := rig.New(t)
	server := market(t, r, vasttest.Config{})
	// Rank 0 waits for a host that never comes, so there is no quorum.
	id := r.Submit("{count: 2, command: toy, federate: {rounds: 1, idle_timeout: 2s, pin: {0: [absent]}}, burst: {budget: 1, min_workers: 1, max_workers: 1}}")
	r.Await(id, "the rental to come and go", func(s *view.Status) bool { return len(s.Workers[1].Attempts) == 1 && len(s.Jobs) == 0 })
	r.Expect(5, "wait", id, "--timeout", "2s")
	if n := len(server.History()); n != 1 {
		t.Errorf("%d rentals for a run that cannot train", n)
	}
}

func TestARentalRestsWhileASlowWorkerHoldsTheRound(t *testing.T) {
	slow(t)
	r, gates := rig.New(t), outside(t)
	server := market(t, r, vasttest.Config{})
	id := r.Submit(fmt.Sprintf(`{count: 2, command: toy, env: {TOY_BEFORE: '[ $FEDSUB_ROUND$FEDSUB_RANK != 10 ] || %s'},
		federate: {rounds: 2, idle_timeout: 8s}, burst: {budget: 1, min_workers: 1}}`, until(gates+"/go")))
	r.Start("wait", id)
	r.Await(id, "the rental to be given up", func(s *view.Status) bool {
		return strings.Contains(s.Workers[1].Reason, "sat idle") && len(s.Jobs) == 1
	})
	if left := rentals(server); len(left) > 0 {
		t.Errorf("an idle rental is left: %+v", left)
	}
	touch(t, gates+"/go")
	status := r.Wait(0, id)
	r.CheckModel(status, toy.Everyone(2, 2))
	if len(server.History()) != 2 || len(status.Workers[0].Attempts) != 1 {
		t.Errorf("%d rentals, and %d attempts of the slow worker", len(server.History()), len(status.Workers[0].Attempts))
	}
}
