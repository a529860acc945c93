package view

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/spec"
)

func TestSort(t *testing.T) {
	type values = map[string]float64
	gapIsLow := spec.Spec{Federate: &spec.Federate{Keep: spec.Keep{Metric: "gap", Mode: "min"}}}
	for _, c := range []struct {
		key     string
		reverse bool
		want    string
	}{
		{"loss", false, "b a e c d"},
		{"loss", true, "e a b c d"},
		{"accuracy", false, "b a c d e"},
		{"gap", false, "a b c d e"},
		{"LR", false, "c b a d e"},
		{"cost", true, "d a b c e"},
	} {
		runs := []Summary{
			{ID: "a", Spec: gapIsLow, Metrics: values{"loss": 2, "accuracy": 0.5, "gap": 1}, Sweep: map[string]string{"LR": "0.1"}},
			{ID: "b", Spec: gapIsLow, Metrics: values{"loss": 1, "accuracy": 0.9, "gap": 2}, Sweep: map[string]string{"LR": "0.01"}},
			{ID: "c", NaN: []string{"loss"}, Sweep: map[string]string{"LR": "1e-3"}},
			{ID: "d", Cost: 3},
			{ID: "e", Progress: map[string]any{"loss": 7.0}},
		}
		Sort(runs, c.key, c.reverse)
		var ids []string
		for _, s := range runs {
			ids = append(ids, s.ID)
		}
		if got := strings.Join(ids, " "); got != c.want {
			t.Errorf("by %s, reversed %t: %s, want %s", c.key, c.reverse, got, c.want)
		}
	}
}

func TestATrainingFigureDoesNotBeatAScore(t *testing.T) {
	runs := []Summary{
		{ID: "young", Metrics: map[string]float64{"loss": 0.1}},
		{ID: "worse", Metrics: map[string]float64{"loss": 0.9}, Scored: []string{"loss"}},
		{ID: "better", Metrics: map[string]float64{"loss": 0.8}, Scored: []string{"loss"}},
	}
	key := SortKey(runs, "evaluate.loss")
	Sort(runs, key, false)
	if got := fmt.Sprint(runs[0].Leading(key), runs[1].Leading(key), runs[2].Leading(key)); got != "[{loss 0.8}] [{loss 0.9}] [{train.loss 0.1}]" {
		t.Errorf("the order is %s", got)
	}
}

func TestWhichMetricDecides(t *testing.T) {
	stop := &spec.Stop{Metric: "f1"}
	for _, c := range []struct {
		federate            spec.Federate
		names, scored, want string
	}{
		{names: "acc loss step", want: "loss"},
		{names: "loss test_loss val_loss val_time", want: "val_loss"},
		{names: "loss val_loss acc", scored: "acc", want: "acc"},
		{federate: spec.Federate{Stop: stop}, names: "loss f1 acc", scored: "acc", want: "f1"},
		{federate: spec.Federate{Stop: stop, Keep: spec.Keep{Metric: "acc"}}, names: "loss f1 acc", want: "acc"},
	} {
		if got := Decisive(&spec.Spec{Federate: &c.federate}, strings.Fields(c.names), strings.Fields(c.scored)); got != c.want {
			t.Errorf("of %s: %s, want %s", c.names, got, c.want)
		}
	}
}

func TestAListLeadsWithTheMetricsThatMatter(t *testing.T) {
	s := Summary{Scored: []string{"val_acc"}, Metrics: map[string]float64{"batch_size": 1, "aux": 2, "epoch": 3, "grad_norm": 4, "train_loss": 5, "val_acc": 6}}
	if got := fmt.Sprint(s.Leading("")); got != "[{val_acc 6} {train_loss 5} {aux 2}]" {
		t.Errorf("it leads with %s", got)
	}
	if got := fmt.Sprint(s.Leading("epoch")); got != "[{epoch 3} {val_acc 6} {train_loss 5}]" {
		t.Errorf("sorted by epoch, it leads with %s", got)
	}
}

func TestAListNamesRunsThatTheirIDsDoNot(t *testing.T) {
	runs := []Summary{{ID: "run-abcde", Name: "学習率"}, {ID: "2-fghij", Name: "Опыт 2"}, {ID: "my-job-klmno", Name: "My job"}}
	got := text(List(tty.Style{}, runs, "", time.Time{}))
	if !strings.Contains(got, "学習率") || !strings.Contains(got, "Опыт 2") || strings.Contains(got, "My job") {
		t.Errorf("the list is\n%s", got)
	}
	if got := text(List(tty.Style{}, runs[2:], "", time.Time{})); strings.Contains(got, "NAME") {
		t.Errorf("the list has a needless column:\n%s", got)
	}
}

func TestAListShowsTheProgressOfABatchRun(t *testing.T) {
	w := newWorld(t, "count: 2\nprogress: ['step (?P<step>\\d+) loss (?P<loss>\\S+)']")
	w.attempt(1, record.Attempt{Cause: record.Done}, "step 1 loss 0.9\nstep 20 loss 0.25\n")
	w.change(func(s *record.State) { s.Phase = record.Finished })
	summary, err := Summarize(w.Run, nil)
	w.must(err)
	for _, s := range []Summary{summary, w.status().Summary()} {
		if got := text(List(tty.Style{}, []Summary{s}, "", w.clock.now)); !strings.Contains(got, "loss=0.25 step=20") {
			t.Errorf("the list is\n%s", got)
		}
	}
}
