package view

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/spec"
)

// Words that tell what a metric is, where the spec does not.
var (
	scoreWords       = strings.Fields("accuracy acc top1 top5 f1 auc auroc map iou miou dice bleu rouge precision recall reward score")
	validationWords  = strings.Fields("val valid validation dev eval")
	bookkeepingWords = strings.Fields("lr rate step steps epoch epochs batch batches samples tokens count norm memory flos")
)

func measuresQuality(name string) bool {
	return spec.MeasuresError(name) || spec.HasWord(name, scoreWords)
}

// IsBookkeeping reports a metric such as a step or a learning rate, of which no value is the best.
func IsBookkeeping(s *spec.Spec, name string) bool {
	judged := judgedBy(s)
	return name != judged && !measuresQuality(name) && spec.HasWord(name, bookkeepingWords)
}

// judgedBy returns the metric by which a run's spec keeps its best models, or else stops, if any.
func judgedBy(s *spec.Spec) string {
	if s.Federate == nil {
		return ""
	}
	if s.Federate.Keep.Metric == "" && s.Federate.Stop != nil {
		return s.Federate.Stop.Metric
	}
	return s.Federate.Keep.Metric
}

// LowerIsBetter goes by the spec for the metric that it names, and by the name for any other.
func LowerIsBetter(s *spec.Spec, name string) bool {
	if s.Federate != nil {
		return s.Federate.ModeOf(name) == "min"
	}
	return spec.ModeByName(name) == "min"
}

// ByImportance sorts the names of metrics, with those first that say how good a model is. scored
// names the evaluation's.
func ByImportance(s *spec.Spec, names, scored []string) []string {
	judged := judgedBy(s)
	rank := func(name string) int {
		isQuality := measuresQuality(name)
		isBookkeeping := IsBookkeeping(s, name) || spec.MeasuresDuration(name)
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
// important one, or else the workers', of which those on validation data come first. It is empty if there are no names.
func Decisive(s *spec.Spec, names, scored []string) string {
	if judged := judgedBy(s); slices.Contains(names, judged) {
		return judged
	}
	validation := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !measuresQuality(name) || !spec.HasWord(name, validationWords) })
	if len(scored) > 0 {
		names = scored
	} else if len(validation) > 0 {
		names = validation
	}
	if len(names) == 0 {
		return ""
	}
	return ByImportance(s, names, scored)[0]
}
