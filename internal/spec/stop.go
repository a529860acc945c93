package spec

import (
	"cmp"
	"math"
	"strconv"
	"strings"
)

// Stop says when training ends before its last round.
type Stop struct {
	Metric   string   `json:"metric"`
	Mode     string   `json:"mode"` // "max" or "min"
	Target   *float64 `json:"target,omitempty"`
	Patience int      `json:"patience,omitempty"` // zero: for ever
}

var stopShape = sectionSuchAs("{metric: accuracy, patience: 5}",
	key{"metric", label, "", "What is watched: a metric from evaluate, or else the workers' own."},
	key{"target", signedNumber, "", "Stop once the metric is this good."},
	key{"patience", whole(1, maxRounds), "", "Stop after this many values in a row that are no better than the best."},
	key{"mode", oneOf("max", "min"), "", "Which end is best. By default max, or min if the metric is named as a loss, an error or a time."},
)

var signedNumber = number("a number, such as 0.9", `-?`+decimalPattern, parseSigned, -math.MaxFloat32, math.MaxFloat32)

func parseSigned(text string) (float64, bool) {
	digits, negative := strings.CutPrefix(text, "-")
	value, ok := parseDecimal(digits)
	if negative {
		value = -value
	}
	return value, ok
}

func stopRule(c cursor) *Stop {
	if !c.given() {
		return nil
	}
	metric := c.at("metric").text()
	rule := &Stop{Metric: metric, Mode: cmp.Or(c.at("mode").text(), ModeByName(metric)), Patience: c.at("patience").int()}
	if c.at("target").given() {
		rule.Target = new(c.at("target").float())
	}
	if !c.at("metric").given() {
		c.at("metric").fail(`missing; say what to watch, such as "metric: accuracy"`)
	}
	if !c.at("target").given() && !c.at("patience").given() {
		c.fail(`nothing says when to stop; add "target: 0.9", "patience: 5" or both`)
	}
	return rule
}

func (s *Stop) settings() []setting {
	target := setting{key: "federate.stop.target", field: &s.Target}
	if s.Target != nil {
		target.typed = strconv.FormatFloat(*s.Target, 'f', -1, 64)
	}
	return []setting{target, wholeSetting("federate.stop.patience", &s.Patience).unlessZero()}
}
