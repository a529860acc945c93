package command

import (
	"flag"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestSecretsAreMaskedHoweverTheStreamIsCut(t *testing.T) {
	must(t, flag.Set("rapid.seed", "1"))
	setup := Setup{Env: []string{"SHORT=abab", "LONG=ababba\n", "PLAIN=bb"}, Secrets: []string{"SHORT", "LONG", "UNSET"}}
	reference := strings.NewReplacer("ababba", "[secret LONG]", "abab", "[secret SHORT]")
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOf(rapid.StringMatching(`[ab]{0,7}`)).Draw(t, "pieces")
		masker, got := setup.Masker(), ""
		for _, piece := range pieces {
			got += string(masker.Next([]byte(piece)))
		}
		got += string(masker.Rest())
		if want := reference.Replace(strings.Join(pieces, "")); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestALogKeepsAnEndThatOnlyBeginsLikeASecret(t *testing.T) {
	b := newBench(t, sh(`echo "$TOKEN"; printf hf_`))
	b.Env, b.Secrets = append(b.Env, "TOKEN=hf_123"), []string{"TOKEN"}
	b.expect(b.run(), "", "[secret TOKEN]\nhf_")
}
