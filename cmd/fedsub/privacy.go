package main

import (
	"fmt"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// privacyToCome says what so many more rounds of a private run will cost.
func privacyToCome(f *spec.Federate, sofar record.Privacy, rounds int) string {
	rounds = max(rounds-len(sofar.Repeats), 0)
	affordable := f.AffordableRounds(sofar.Spent, rounds)
	epsilon := sofar.Spent.With(f.Mechanism(), affordable).Epsilon(f.Privacy.Delta)
	text := fmt.Sprintf("privacy: epsilon will be %.4g at delta %g", epsilon, f.Privacy.Delta)
	if affordable < rounds {
		text += fmt.Sprintf(", as max_epsilon allows %d of the %d rounds to come", affordable, rounds)
	}
	return text
}

func warnOfPrivacy(f *spec.Federate) {
	if f == nil || f.Privacy == nil {
		return
	}
	if f.Init.File == "" && f.Init.Command.IsZero() {
		log.Warn("the first model gets no noise, so in round 0 the command must not look at any client's data; setting federate.init silences this")
	}
}
