package tensorboard

import (
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

func TestAFolderIsNamedByWhatTellsItsRunApart(t *testing.T) {
	for want, sweep := range map[string]map[string]string{
		"job-1":                               nil,
		"job-1,SEED=1,lr=0.1,momentum=0.9":    {"SEED": "1", "federate.strategy.lr": "0.1", "federate.strategy.momentum": "0.9"},
		"job-1,federate.strategy.lr=1,lr=2":   {"lr": "2", "federate.strategy.lr": "1"},
		"job-1,AB=" + strings.Repeat("学", 77): {"AB": strings.Repeat("学", 99)},
		"job-1,A=" + strings.Repeat("学", 77):  {"A": strings.Repeat("学", 99)},
	} {
		if got := folderName(&record.Run{ID: "job-1", Spec: spec.Spec{Sweep: sweep}}); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
