package spec

import (
	"cmp"

	"github.com/fedsub/fedsub/aggregate"
)

const krum = "krum"

// readKrum reads the strategy's keys that count updates.
func readKrum(c cursor, s *Strategy) {
	read := func(typed cursor, field *int) {
		switch {
		case !typed.given():
		case s.Name == krum:
			*field = typed.int()
		case typed.own():
			typed.fail("%s does not use it; remove it, or name a strategy that does: %s", s.Name, krum)
		}
	}
	read(c.at("faulty"), &s.Faulty)
	read(c.at("select"), &s.Select)
}

// checkKrum refuses rounds that could close with too few updates for krum to tell the bad ones.
// It lowers the default of faulty for small rounds.
func checkKrum(c cursor, f *Federate, selected int) {
	quorum := cmp.Or(f.Quorum, selected)
	if !c.at("strategy").at("faulty").given() {
		f.Strategy.Faulty = min(f.Strategy.Faulty, aggregate.MostFaulty(quorum))
	}
	counts := aggregate.Strategy{Name: f.Strategy.Name, Faulty: f.Strategy.Faulty, Select: f.Strategy.Select}
	if err := counts.ValidateFor(selected); err != nil {
		c.at("strategy").fail("%v", err)
	} else if err := counts.ValidateFor(quorum); err != nil {
		c.at("quorum").fail("%v", err)
	}
}
