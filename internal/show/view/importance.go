package view

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/fedsub/fedsub/internal/spec"
)

// Words that tell what a metric is, where the spec does not.
var (
	errorWords       = strings.Fields("loss error err perplexity ppl mse rmse mae nll wer cer fid bpb bpc")
	scoreWords       = strings.Fields("accuracy acc top1 top5 f1 auc auroc map iou miou dice bleu rouge precision recall reward score")
	durationWords    = strings.Fields("time seconds latency runtime")
	bookkeepingWords = strings.Fields("lr rate step steps epoch epochs batch batches samples tokens count norm memory flos")
)

func hasWord(name string, words []string) bool {
	isSeparator := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	return slices.ContainsFunc(strings.FieldsFunc(strings.ToLower(name), isSeparator), func(word string) bool { return slices.Contains(words, word) })
}

func measuresError(name string) bool {
	return strings.Contains(strings.ToLower(name), "loss") || hasWord(name, errorWords)
}

func measuresQuality(name string) bool { return measuresError(name) || hasWord(name, scoreWords) }

// IsBookkeeping reports a metric such as a step or a learning rate, of which no value is the best.
func IsBookkeeping(s *spec.Spec, name string) bool {
	judged, _ := judgedBy(s)
	return name != judged && !measuresQuality(name) && hasWord(name, bookkeepingWords)
}

// judgedBy returns the metric by which a run's spec judges its models, and "min" or "max". Both may be empty.
func judgedBy(s *spec.Spec) (metric, mode string) {
	if s.Federate == nil {
		return "", ""
	}
	return s.Federate.Keep.Metric, s.Federate.Keep.Mode
}

// LowerIsBetter goes by the spec for the metric that it names, and by the name for any other.
func LowerIsBetter(s *spec.Spec, name string) bool {
	if metric, mode := judgedBy(s); metric == name && mode != "" {
		return mode == "min"
	}
	return measuresError(name) || hasWord(name, durationWords)
}

// ByImportance sorts the names of metrics, with those first that say how good a model is. scored
// names the evaluation's.
func ByImportance(s *spec.Spec, names, scored []string) []string {
	judged, _ := judgedBy(s)
	rank := func(name string) int {
		isQuality := measuresQuality(name)
		isBookkeeping := IsBookkeeping(s, name) || hasWord(name, durationWords)
		isScored := slices.Contains(scored, name)
		switch {
		case name == "loss":
			return 0
		case name == judged:
			return 1
		case isQuality && isScored:
			return 2
		case isQuality:
			return 3
		case isBookkeeping:
			return 6
		case isScored:
			return 4
		}
		return 5
	}
	return slices.SortedFunc(slices.Values(names), func(a, b string) int { return cmp.Or(rank(a)-rank(b), strings.Compare(a, b)) })
}

// Decisive picks the metric that runs are ranked by: the spec's, or else the evaluation's most
// important one, or else the workers'. It is empty if there are no names.
func Decisive(s *spec.Spec, names, scored []string) string {
	if judged, _ := judgedBy(s); slices.Contains(names, judged) {
		return judged
	}
	if len(scored) > 0 {
		names = scored
	}
	if len(names) == 0 {
		return ""
	}
	return ByImportance(s, names, scored)[0]
}
