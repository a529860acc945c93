package spec

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
)

// Words that tell what a metric is, where the spec does not.
var (
	errorWords    = strings.Fields("error err perplexity ppl mse rmse mae nll wer cer fid bpb bpc")
	durationWords = strings.Fields("time seconds latency runtime")
)

// HasWord reports that one of the words is a whole part of a metric's name, as "f1" is of "val/f1".
func HasWord(metric string, words []string) bool {
	isSeparator := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	return slices.ContainsFunc(strings.FieldsFunc(strings.ToLower(metric), isSeparator), func(word string) bool { return slices.Contains(words, word) })
}

func measuresLoss(metric string) bool { return strings.Contains(strings.ToLower(metric), "loss") }

// MeasuresError goes by a metric's name.
func MeasuresError(metric string) bool { return measuresLoss(metric) || HasWord(metric, errorWords) }

// MeasuresDuration goes by a metric's name.
func MeasuresDuration(metric string) bool { return HasWord(metric, durationWords) }

// ModeByName guesses which end of a metric is best, "max" or "min".
func ModeByName(metric string) string {
	return modeIf(MeasuresError(metric) || MeasuresDuration(metric))
}

func modeIf(lowerIsBetter bool) string {
	if lowerIsBetter {
		return "min"
	}
	return "max"
}

// ModeOf says which end of a metric is best, "max" or "min", as far as the spec or the metric's name tells.
func (f *Federate) ModeOf(metric string) string {
	names := func(named string) bool {
		return strings.TrimSuffix(named, "_worst") == strings.TrimSuffix(metric, "_worst")
	}
	switch {
	case f.Stop != nil && names(f.Stop.Metric):
		return f.Stop.Mode
	case f.Keep.Metric != "" && names(f.Keep.Metric):
		return f.Keep.Mode
	}
	return ModeByName(metric)
}

// keepMode says which end of keep.metric is best. Released specs rest on its narrower default.
func keepMode(c cursor) string {
	return cmp.Or(c.at("mode").text(), modeIf(measuresLoss(c.at("metric").text())))
}
