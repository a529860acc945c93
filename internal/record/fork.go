package record

import (
	"fmt"

	"github.com/fedsub/fedsub/internal/spec"
)

// Fork says which round of which run a run has started from.
type Fork struct {
	Parent string `json:"parent"`
	// Round may be NewestRound until the run is recorded.
	Round int `json:"round"`
	// Changes are those that bear on training, and so not the name, the output or the number of rounds.
	Changes []spec.Change `json:"changes,omitempty"`
}

// NewestRound stands for the last round that a live parent has committed by the time it is forked.
const NewestRound = -1

func (f *Fork) String() string {
	text := fmt.Sprintf("a fork of round %d of %s", f.Round, f.Parent)
	for i, change := range f.Changes {
		if i == 0 {
			text += ", with " + change.String()
		} else {
			text += ", " + change.String()
		}
	}
	return text
}
