package spec

import (
	"strings"
	"testing"
)

func TestAFirstGuessAtAnAlgorithmsKeyGetsTheRightForm(t *testing.T) {
	for federate, want := range map[string]string{
		"evaluate: all":                "{clients: all}",
		"strategy: python strategy.py": "{command: ...}",
		"privacy: true":                "{clip: 1, noise: 1}",
		"stop: accuracy":               "{metric: accuracy, patience: 5}",
	} {
		_, err := Parse("job.yaml", []byte("{command: x, federate: {rounds: 1, "+federate+"}}"), t.TempDir(), Options{})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v", federate, err)
		}
	}
}
