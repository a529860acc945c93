package remote

import (
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

// diary adds the round to its client's state, which begins with a word that only the state has. It
// reports the state's rounds, its config and its pace.
const diary = `#!/bin/sh
toy
{ cat $FEDSUB_LAST_STATE/diary 2>/dev/null || printf 'priv%s%s' ate $FEDSUB_CLIENT:; printf $FEDSUB_ROUND; } > $FEDSUB_NEXT_STATE/diary
cp $FEDSUB_OUTPUT $FEDSUB_EXTRAS
echo "{\"samples\": $((FEDSUB_CLIENT + 1)), \"metrics\": {\"rounds\": $(cut -d: -f2 $FEDSUB_NEXT_STATE/diary), \"pace\": ${FEDSUB_PACE:-0},
  \"told\": \"$(tr -dc 0-9 < $FEDSUB_ROUND_CONFIG) ${FEDSUB_ROUND_EXTRAS:+extras}\"}}" > $FEDSUB_RESULT
`

func TestStatesTravelOnlyWhereTheirPinsAllowAndAFerryRunsTheStrategy(t *testing.T) {
	slow(t)
	r := rig.New(t)
	b := box.Host(t, r, box.Options{})
	r.Configure(rig.Quick + box.Listed(r, 2, b))
	r.Write("work", diary)
	r.Write("strategy", `#!/bin/sh -e
fedsub aggregate -o $FEDSUB_OUTPUT --weights 1,2,3 $(grep -o '/[^"]*extras.safetensors' $FEDSUB_UPDATES)
cp $FEDSUB_OUTPUT $FEDSUB_EXTRAS
echo "{\"config\": {\"after\": $FEDSUB_ROUND}}" > $FEDSUB_RESULT
`)
	status := r.Wait(0, r.Submit(`{backend: ssh, count: 2, command: ./work, sync: [work], retries: 0,
		federate: {rounds: 4, clients: 3, pace: 100s, pin: {1: [`+b.Alias+`]}, strategy: {command: ./strategy}}}`))
	r.CheckModel(status, toy.Everyone(3, 4))
	for _, update := range r.Records(status.ID, "round")[3].Clients {
		rig.Equal(t, "a client's state", 1234, update.Metrics["rounds"])
		rig.Equal(t, "what the strategy told it", "3 extras", update.Texts["told"])
		if pace := update.Metrics["pace"]; pace > 100-update.Download+0.001 || pace < 10 {
			t.Errorf("its pace was %g, after a download of %g s", pace, update.Download)
		}
	}
	rig.Equal(t, "copies of client 0's state at home", 2, len(holding(r.Home, "private0")))
	rig.Equal(t, "copies of the pinned client's state at home", "", strings.Join(holding(r.Home, "private1"), " "))
	rig.Equal(t, "its copies on the host: of two models, and the last task's", 3, len(holding(b.Home(), "private1")))
	if status.Sent == 0 || status.Received == 0 {
		t.Errorf("%d bytes were sent and %d received", status.Sent, status.Received)
	}
}
