package spec

import (
	"fmt"
	"math"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/internal/privacy"
)

// Privacy makes a run's models differentially private for each client.
type Privacy struct {
	Clip       float64 `json:"clip"`
	Noise      float64 `json:"noise"`
	Delta      float64 `json:"delta"`
	MaxEpsilon float64 `json:"max_epsilon,omitempty"` // zero: no limit
}

var privacyShape = sectionSuchAs("{clip: 1, noise: 1}",
	key{"clip", positive, "", "The largest L2 norm of one client's change to the model."},
	key{"noise", number("a number from 0.001 to 1000000, such as 1", decimalPattern, parseDecimal, 0.001, 1e6), "", "The noise's standard deviation, as a multiple of clip."},
	key{"delta", number("a number above 0 and at most 0.5, such as 1e-5", decimalPattern, parseDecimal, 1e-300, 0.5), "1e-5", "The δ that ε is stated for."},
	key{"max_epsilon", positive, "", "Training finishes before ε would pass this. By default there is no limit."},
)

var positive = number("a number above 0", decimalPattern, parseDecimal, 1e-30, math.MaxFloat32)

// Mechanism is what each round of a private run does.
func (f *Federate) Mechanism() privacy.Mechanism {
	return privacy.Mechanism{Fraction: f.Fraction, Noise: f.Privacy.Noise}
}

// AffordableRounds returns how many of the wanted rounds max_epsilon allows after those of an account.
func (f *Federate) AffordableRounds(spent privacy.Account, wanted int) int {
	return spent.Affordable(f.Mechanism(), wanted, f.Privacy.Delta, f.Privacy.MaxEpsilon)
}

// WhyNoPrivateRound says why max_epsilon allows no round after those of an account, if that is so.
func (f *Federate) WhyNoPrivateRound(spent privacy.Account) string {
	if f.AffordableRounds(spent, 1) > 0 {
		return ""
	}
	next := spent.With(f.Mechanism(), 1).Epsilon(f.Privacy.Delta)
	return fmt.Sprintf("the next round would bring epsilon to %.4g, which passes max_epsilon of %g", next, f.Privacy.MaxEpsilon)
}

func readPrivacy(c cursor, f *Federate) {
	typed := c.at("privacy")
	if !typed.given() {
		return
	}
	problemsBefore := len(c.ps.list)
	f.Privacy = &Privacy{Clip: typed.at("clip").float(), Noise: typed.at("noise").float(), Delta: typed.at("delta").float(), MaxEpsilon: typed.at("max_epsilon").float()}
	if !typed.at("clip").given() {
		typed.at("clip").fail(`missing; add the largest norm of a client's change, such as "clip: 1"`)
	}
	if !typed.at("noise").given() {
		typed.at("noise").fail(`missing; add how much noise, such as "noise: 1"`)
	}
	for _, rule := range voidsPrivacy(c, f) {
		if rule.applies {
			rule.key.fail("would void federate.privacy, since %s; %s", rule.why, rule.advice)
		}
	}
	readable := len(c.ps.list) == problemsBefore && f.Privacy.Noise > 0 && f.Fraction > 0
	if !readable {
		return
	}
	if why := f.WhyNoPrivateRound(nil); why != "" {
		typed.at("max_epsilon").fail("not one round is allowed: %s; raise it or the noise", why)
	}
}

// voidingRule is a setting under which ε would not hold.
type voidingRule struct {
	key         cursor
	applies     bool
	why, advice string
}

func voidsPrivacy(c cursor, f *Federate) []voidingRule {
	const remove = "remove the key"
	strategy := c.at("strategy")
	return []voidingRule{
		{c.at("quorum"), f.Quorum > 0, "one client could then take another's place in a round", remove},
		{strategy, !aggregate.Strategy(f.Strategy).TakesMean(), "noise on a sum does not hide what " + f.Strategy.Name + " does with an update", "use fedavg or an optimizer"},
		{strategy.at("command"), strategy.at("command").given(), "the program would see each update without noise", "use fedavg or an optimizer"},
		{c.at("async"), c.at("async").given(), "speed and not chance would then choose a round's clients", "remove it, or use pace"},
		{strategy.at("clip"), f.Strategy.Clip > 0, "it leaves buffers unclipped", "remove it, for federate.privacy.clip does its work"},
	}
}

func (p *Privacy) settings() []setting {
	return []setting{
		numberSetting("federate.privacy.clip", &p.Clip),
		numberSetting("federate.privacy.noise", &p.Noise),
		numberSetting("federate.privacy.max_epsilon", &p.MaxEpsilon).unlessZero(),
	}
}
