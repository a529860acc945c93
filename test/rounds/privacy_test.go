package rounds

import (
	"encoding/base64"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"github.com/fedsub/fedsub/internal/privacy"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

func wantEpsilon(t *testing.T, s *view.Status, spent ...privacy.Spending) {
	t.Helper()
	if want := privacy.Account(spent).Epsilon(1e-5); s.Epsilon == nil || *s.Epsilon != want {
		t.Errorf("%s has the epsilon %v, want %v for %v", s.ID, *s.Epsilon, want, spent)
	}
}

func spending(fraction, noise float64, rounds int) privacy.Spending {
	return privacy.Spending{Mechanism: privacy.Mechanism{Fraction: fraction, Noise: noise}, Rounds: rounds}
}

// With 3 clients and a fraction of 0.2, half of all rounds have none.
func TestEveryPrivateRoundGetsItsNoise(t *testing.T) {
	t.Parallel()
	for name, workers := range map[string]string{"pooled": "count: 2\nfederate: {clients: 3, ", "one each": "count: 3\nfederate: {"} {
		t.Run(name, func(t *testing.T) {
			r := rig.Local(t)
			r.Env = append(r.Env, "TOY_SIZE=20000")
			id := r.Submit(`command: if [ $FEDSUB_ROUND = 0 ]; then toy; else test -z "$FEDSUB_SELECTED" && cp "$FEDSUB_PARAMS" "$FEDSUB_OUTPUT"; fi
`+workers+"rounds: 40, fraction: 0.2, privacy: {clip: 2, noise: 3}}", "--wait")
			s := r.Status(id)
			wantEpsilon(t, s, spending(0.2, 3, 40))
			want := math.Sqrt(40) * 2 * 3 / (0.2 * 3)
			if got := stat.StdDev(values(t, s.Model), nil); math.Abs(got/want-1) > 0.03 {
				t.Errorf("the model has the deviation %v, want %v", got, want)
			}
			drawn := participants(r, id)
			if !slices.ContainsFunc(drawn, func(clients []int) bool { return len(clients) == 0 }) || len(slices.Concat(drawn...)) == 0 {
				t.Errorf("the rounds had the clients %v", drawn)
			}
			state, err := r.Open(id).State().Read()
			rig.Must(t, err)
			secret := base64.StdEncoding.EncodeToString(state.Value.Rounds.Privacy.Secret)
			for _, command := range []string{"status ID --json", "events ID --json", "logs ID", "report ID --format json -o -"} {
				if out := r.Expect(0, strings.Fields(strings.Replace(command, "ID", id, 1))...).Stdout; strings.Contains(out, secret) {
					t.Errorf("%s shows the secret", command)
				}
			}
		})
	}
}

func TestOneExtremeClientOfAPrivateRun(t *testing.T) {
	r := rig.Local(t)
	save(r, "first.safetensors", tensor())
	for client, value := range []float64{0.5, 0.25, 1e30, 7} {
		save(r, fmt.Sprint(client, ".safetensors"), tensor(value))
	}
	s := r.Status(r.Submit(`command: |
  cp $FEDSUB_CLIENT.safetensors "$FEDSUB_OUTPUT"
  samples=(1 10 1000000 0); echo "{\"samples\": ${samples[$FEDSUB_CLIENT]}}" > "$FEDSUB_RESULT"
federate: {rounds: 1, clients: 4, init: first.safetensors, privacy: {clip: 1, noise: 0.001}}`, "--wait"))
	if got := values(t, s.Model); floats.Distance(got, tensor((0.5+0.25+1)/4).Values, math.Inf(1)) > 0.002 {
		t.Errorf("the model is %v", got)
	}
}

const privateToy = `command: toy
count: 2
federate: {rounds: 20, clients: 6, fraction: 0.5, keep: {last: 9}, strategy: fedavgm, privacy: {clip: 1, noise: 2, max_epsilon: 3}}`

func TestThePrivacyAccountOnlyGrows(t *testing.T) {
	r := rig.Local(t)
	r.Write("private.yaml", privateToy)
	rig.Mentions(t, r.Expect(0, "submit", "private.yaml", "--dry-run").Stdout, "epsilon will be 2.", "allows 4 of the 20 rounds")
	id := r.Submit(privateToy, "--wait")
	s := r.Status(id)
	rig.Mentions(t, fmt.Sprint(s.State, " ", s.Reason), "finished stopped after round 4 of 20", "max_epsilon")
	rig.Mentions(t, r.Expect(0, "status", id).Stdout, "epsilon", "of 3")
	wantEpsilon(t, s, spending(0.5, 2, 4))

	rig.Mentions(t, r.Expect(2, "resume", id).Stderr, "passes max_epsilon")
	rig.Mentions(t, r.Expect(2, "resume", id, "--set", "federate.quorum=1").Stderr, "would void")
	rig.Mentions(t, r.Expect(2, "resume", id, "--set", "federate.privacy=null").Stderr, "cannot change")
	rig.Mentions(t, r.Expect(2, "fork", id, "--round", "1", "--set", "federate.strategy.lr=2").Stderr, "passes max_epsilon")
	rig.Mentions(t, r.Expect(2, "recover", id).Stderr, "spent its privacy")

	// The fall back does round 4 again.
	rig.Must(t, os.Remove(s.Model))
	rig.Must(t, os.WriteFile(s.Model, []byte("damaged"), 0o600))
	r.Expect(0, "resume", id, "--rounds", "6", "--set", "federate.privacy.max_epsilon=50", "--set", "federate.privacy.noise=1", "--wait")
	s = r.Status(id)
	rig.Equal(t, "the round and the epoch", []int{6, 1}, []int{s.Round, s.Epoch})
	wantEpsilon(t, s, spending(0.5, 2, 4), spending(0.5, 1, 3))

	wantEpsilon(t, fork(r, id, "--round", "4", "--set", "federate.strategy.lr=2"), spending(0.5, 2, 4), spending(0.5, 1, 5))
	recovered := strings.TrimSpace(r.Expect(0, "recover", id, "--rounds", "7", "--wait").Stdout)
	wantEpsilon(t, r.Status(recovered), spending(0.5, 2, 4), spending(0.5, 1, 4))
	r.Truncate(r.Open(id).Path("state", "*"))
	reckoned := r.Status(strings.TrimSpace(r.Expect(0, "recover", id, "--rounds", "7", "--wait").Stdout))
	if *reckoned.Epsilon < *r.Status(recovered).Epsilon {
		t.Errorf("without its state, the run is recovered with the epsilon %v", *reckoned.Epsilon)
	}
}

func TestAPrivateForkPaysOnlyForNewRounds(t *testing.T) {
	r := rig.Local(t)
	spec := `command: toy && if [ -e other ]; then FEDSUB_ROUND=99 toy; fi
federate: {rounds: 4, clients: 2, keep: {last: 9}, privacy: {clip: 1, noise: 2}}`
	parent := r.Status(r.Submit(spec, "--wait"))
	same := fork(r, parent.ID, "--round", "1")
	rig.Equal(t, "the fork's bytes", r.Read(parent.Model), r.Read(same.Model))
	wantEpsilon(t, same, spending(1, 2, 4))
	if again := r.Status(r.Submit(spec, "--wait")); r.Read(again.Model) == r.Read(parent.Model) {
		t.Error("two submissions have the same noise")
	}

	r.Write("other", "")
	other := fork(r, parent.ID, "--round", "1")
	wantEpsilon(t, other, spending(1, 2, 7))
	rig.Mentions(t, r.Expect(0, "events", other.ID).Stdout, "round 2 has other updates than in the parent")
}

func TestARecoveredForkStillCountsItsParentsRounds(t *testing.T) {
	r := rig.Local(t)
	parent := r.Submit("command: test -z $HELD || ./gate never; toy\nfederate: {rounds: 7, keep: {last: 9}, privacy: {clip: 1, noise: 1}}", "--wait")
	id := strings.TrimSpace(r.Expect(0, "fork", parent, "--round", "1", "--set", "env.HELD=1").Stdout)
	r.Expect(0, "cancel", id)
	r.Truncate(r.Open(id).Path("state", "*"))
	result := r.Expect(0, "recover", id, "--dry-run")
	rig.Mentions(t, result.Stdout+result.Stderr, "the privacy account, of 7 rounds")
}
