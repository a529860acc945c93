package rentals

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/testing/market"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func TestARentalStaysInReachWhenItsKeysAreRewritten(t *testing.T) {
	t.Parallel()
	for name, flaw := range map[string]vasttest.Flaw{"vast knows the key": "", "only the watchdog does": vasttest.KeyIgnored} {
		t.Run(name, func(t *testing.T) {
			r, gates := newUser(t), t.TempDir()
			server := market.Start(t, r, vasttest.Config{Record: true})
			server.Spoil(flaw)
			id := r.Submit(fmt.Sprintf("{backend: vast, command: 'touch %s/there; %s; echo 5 > score', outputs: [score], burst: {budget: 1}}", gates, until(gates+"/go")))
			r.AwaitFile(gates + "/there")
			publicKey, err := transport.EnsureKey(r.Home + "/ssh/key")
			rig.Must(t, err)
			key := strings.Fields(publicKey)[1]
			testenv.Await(t, "the key to be attached", func() bool {
				return slices.ContainsFunc(server.Requests(), func(request string) bool {
					return strings.HasPrefix(request, "POST /api/v0/instances/9001/ssh/") && strings.Contains(request, key)
				})
			})
			rig.Must(t, server.RewriteKeys(9001))
			server.Instances()[0].Machine.CutConnections()
			write(t, gates+"/go", "")
			r.Wait(0, id)
			if r.Read("score") != "5\n" || len(server.History()) != 1 {
				t.Errorf("the score is %q after %d rentals", r.Read("score"), len(server.History()))
			}
		})
	}
}

func TestAnExpiredSessionFallsBackToThePermanentKey(t *testing.T) {
	const session = "the-key-of-last-weeks-session"
	r := newUser(t)
	server := market.Start(t, r, vasttest.Config{ExpiredKey: session})
	r.Env = append(r.Env, "VAST_API_KEY=")
	r.Write("../.config/vastai/vast_tfa_key", session)
	r.Write("job.yaml", trivial)
	rig.Mentions(t, r.Expect(1, "offers", "job.yaml").Stderr, "session has expired", "vast_api_key")

	r.Write("../.config/vastai/vast_api_key", server.Key)
	r.Wait(0, r.Submit(trivial))
	if history := server.History(); len(history) != 1 || history[0].Destroyed.IsZero() || history[0].SelfDestroyed {
		t.Errorf("rentals: %+v", history)
	}
}

func TestAnOldSSHIsRefusedBeforeAnythingIsRented(t *testing.T) {
	r := newUser(t)
	server := market.Start(t, r, vasttest.Config{})
	r.Write("old/ssh", "#!/bin/sh\necho 'OpenSSH_7.4p1, OpenSSL 1.0.2k-fips  26 Jan 2017' >&2\n")
	r.Env = append(r.Env, "PATH="+r.Path("old")+":/usr/bin:/bin")
	rig.Mentions(t, r.Expect(2, "submit", r.Write("job.yaml", trivial)).Stderr, "OpenSSH_7.4p1", "7.6 or later")
	rig.Mentions(t, r.Expect(1, "doctor").Stdout, "OpenSSH_7.4p1", "7.6 or later")
	rig.Equal(t, "the creates", 0, server.Count(vasttest.Create))
}
