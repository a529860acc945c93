package spec

import (
	"strings"
	"testing"
)

func TestLikelyMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"command: python\u00a0train.py":                                                "the command of main has a no-break space",
		"command: [python, -u\u00a0train.py]":                                          "the command of main has a no-break space",
		"{command: x, sweep: {FLAGS: [-a\u202f-b]}}":                                   "the variable FLAGS has a no-break space",
		"{command: x, env: {PROMPT: 学習\u3000率}}":                                       "",
		"{command: x, federate: {rounds: 1, keep: {best: 1, metric: wer}}}":            "set federate.keep.mode to min",
		"{command: x, federate: {rounds: 1, keep: {best: 1, metric: wer, mode: min}}}": "",
		"{command: x, federate: {rounds: 1, keep: {best: 1, metric: loss}}}":           "",
	} {
		specs, err := Parse("job.yaml", []byte(text), t.TempDir(), Options{})
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(specs[0].LikelyMistakes(), "\n"); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}
