package spec

import "testing"

func TestWhichEndOfAMetricIsBest(t *testing.T) {
	for _, c := range []struct{ federate, metric, want string }{
		{"", "accuracy", "max"},
		{"", "val/error_worst", "min"},
		{"", "terror", "max"},
		{"stop: {metric: perplexity, target: 9}", "perplexity", "min"},
		{"stop: {metric: drift_worst, target: 9, mode: min}", "drift", "min"},
		{"keep: {best: 1, metric: time_alive}", "time_alive", "max"},
	} {
		specs, err := Parse("job.yaml", []byte("{command: x, federate: {rounds: 1, "+c.federate+"}}"), t.TempDir(), Options{})
		if err != nil {
			t.Fatal(err)
		}
		if got := specs[0].Federate.ModeOf(c.metric); got != c.want {
			t.Errorf("with %q, %s has the mode %s", c.federate, c.metric, got)
		}
	}
}
