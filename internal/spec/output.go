package spec

import "strings"

// OutputOf fills in federate.output for one run: {run} is its id, and {NAME} the value of a swept variable.
func (s *Spec) OutputOf(run string) string {
	pairs := []string{"{run}", run}
	for name, value := range s.Sweep {
		pairs = append(pairs, "{"+name+"}", strings.ReplaceAll(value, "/", "_"))
	}
	return strings.NewReplacer(pairs...).Replace(s.Federate.Output)
}
