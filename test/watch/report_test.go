package watch_test

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
)

func TestExportsOfAFederatedRun(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	id := startGated(r)
	contains(t, "a live run's report", r.Expect(0, "report", id, "-o", "-").Stdout, "2 of 3")
	r.Write("go", "")
	r.Wait(0, id)

	r.Expect(0, "report", id, "-o", "metrics.csv")
	rows, err := csv.NewReader(strings.NewReader(r.Read("metrics.csv"))).ReadAll()
	rig.Must(t, err)
	var got []string
	for _, row := range rows {
		got = append(got, strings.Join([]string{row[0], row[5], row[6], row[9]}, " "))
	}
	if want := "[round clients samples loss 1 2 3 1 2 2 3 2 3 2 3 3]"; fmt.Sprint(got) != want || rows[0][10] != "evaluate.first" || rows[3][10] == "" {
		t.Errorf("the CSV is %v", rows)
	}

	var run struct {
		Rounds  []struct{ Norm float64 }
		Workers []struct {
			Attempts, Updates int
			Seconds           map[string]float64
		}
	}
	rig.Must(t, json.Unmarshal([]byte(r.Expect(0, "report", "--format", "json", "gated", "-o", "-").Stdout), &run))
	if w := run.Workers[1]; len(run.Rounds) != 3 || run.Rounds[2].Norm <= 0 || w.Attempts != 2 || w.Updates != 3 ||
		w.Seconds["training"] <= 0 || w.Seconds["unreported"] <= 0 || run.Workers[2].Seconds["evaluating"] <= 0 {
		t.Errorf("the JSON is %+v", run)
	}

	r.Expect(0, "report", id, "--format", "trace")
	contains(t, "the trace", r.Read(id+".trace.json"), `"traceEvents"`, `"name":"main.1"`, `"name":"training"`, `"name":"round 3"`, `"name":"attempt 1 failed"`)
	if points := strings.Count(r.Read(id+".trace.json"), `"name":"loss"`); points != 3 {
		t.Errorf("the trace has %d losses for 3 rounds", points)
	}

	contains(t, "the error", r.Expect(2, "report", id, "-o", "report.pdf").Stderr, "--format")
	contains(t, "the error", r.Expect(2, "report", id, "--format", "pdf").Stderr, "html, csv, attempts, clients, summary, json")
	contains(t, "the error", r.Expect(1, "report", id, "-o", "missing/report.html").Stderr, "missing/report.html")
}

func TestReportOfABatchRun(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	id := r.Submit("retries: 0\ngroups:\n  first: {command: 'echo no such data; exit 3'}\n  second: {command: 'true', after: [first]}\n")
	r.Wait(3, id)
	r.Expect(0, "report", id)
	contains(t, "the report", r.Read(id+".html"), "errored", "<pre>no such data", "second.0")
	contains(t, "the CSV", r.Expect(0, "report", id, "--format", "csv", "-o", "-").Stdout, "group,rank,attempt,", "\nfirst,0,1,local,")
}
