package spec

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// LikelyMistakes tells of values that are valid, but seldom meant.
func (s *Spec) LikelyMistakes() (warnings []string) {
	for _, key := range s.keysWithNoBreakSpaces() {
		warnings = append(warnings, key+" has a no-break space, as text from a web page may, and the shell does not split words there; retype it, unless it is meant")
	}
	if f := s.Federate; f != nil && f.Keep.Mode == "max" && MeasuresError(f.Keep.Metric) {
		warnings = append(warnings, fmt.Sprintf("the models with the highest %s count as the best; if lower is better, set federate.keep.mode to min", f.Keep.Metric))
	}
	return warnings
}

func (s *Spec) keysWithNoBreakSpaces() []string {
	found := map[string]bool{}
	look := func(key string, texts ...string) {
		if strings.ContainsAny(strings.Join(texts, ""), "\u00a0\u2007\u202f") {
			found[key] = true
		}
	}
	for _, g := range s.Groups {
		look("the command of "+g.Name, append([]string{g.Command.Shell}, g.Command.Argv...)...)
		for name, value := range g.Env {
			look("the variable "+name, value)
		}
	}
	return slices.Sorted(maps.Keys(found))
}
