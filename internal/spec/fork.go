package spec

import (
	"strconv"
	"strings"
)

// Fork is Revise for a new run that goes on from a federated one. It can change a few keys more.
func Fork(s Spec, assignments []string) (Spec, []Change, error) {
	s.Sweep = nil // the new run is no part of it, and its variables stay in env
	if len(assignments) == 0 {
		return s, nil, nil
	}
	return revise(s, assignments, occasion{
		dir:      s.Dir,
		settings: (*Spec).forkSettings,
		words:    strings.NewReplacer("on a resume", "in a fork", "a resume", "a fork"),
	})
}

func (s *Spec) forkSettings() []setting {
	f := s.Federate
	return []setting{
		textSetting("name", &s.Name),
		textSetting("federate.output", &f.Output),
		numberSetting("federate.fraction", &f.Fraction),
		{"federate.seed", &f.Seed, strconv.FormatInt(f.Seed, 10)},
	}
}
