package spec

import (
	"strings"
	"testing"
)

func TestPrivacyIsRefused(t *testing.T) {
	const good = "privacy: {clip: 1, noise: 1}, "
	for keys, want := range map[string]string{
		"privacy: {noise: 1}":                          "federate.privacy.clip: missing",
		"privacy: {clip: 1}":                           "federate.privacy.noise: missing",
		"privacy: {clip: 0, noise: 1}":                 "above 0",
		"privacy: {clip: 1, noise: 0}":                 "from 0.001",
		"privacy: {clip: 1, noise: 1, delta: 0}":       "above 0",
		"privacy: {clip: 1, noise: 1, delta: 1}":       "at most 0.5",
		"privacy: {clip: 1, noise: 1, max_epsilon: 4}": "not one round is allowed: the next round would bring epsilon to 4.729",
		good + "quorum: 5":                             "quorum: would void",
		good + "strategy: median":                      "what median does",
		good + "strategy: trimmed_mean":                "what trimmed_mean does",
		good + "strategy: krum":                        "what krum does",
		good + "strategy: {clip: 1}":                   "strategy.clip: would void",
		good + "strategy: {command: x}":                "strategy.command: would void",
		good + "async: 2":                              "async: would void",
	} {
		_, err := Parse("job.yaml", []byte("command: x\nfederate: {rounds: 9, clients: 5, "+keys+"}"), ".", Options{})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s gives %v, want only %q", keys, err, want)
		}
	}
}
