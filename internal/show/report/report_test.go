package report

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

func TestRepeatedRounds(t *testing.T) {
	s := newStory(t, 1, 3)
	s.attempt(0, record.Attempt{Start: at(0)})
	s.close(1, map[string]float64{"loss": 9, "round": 1}, part(0, 0, 1))
	s.close(2, map[string]float64{"loss": 8}, part(0, 1, 2))
	s.state.Rounds.Models[0].Round, s.state.Rounds.Epoch = 1, 1
	if r := s.report(2); !r.rounds[1].superseded || r.rounds[0].superseded {
		t.Error("after the fall back, round 2 alone should be superseded")
	}
	s.close(3, map[string]float64{"loss": 7}, part(0, 2, 3))
	s.entries = append(s.entries, record.Entry{Time: at(4), Kind: "score", Round: &record.RoundRecord{Round: 2, Metrics: map[string]float64{"loss": 0.5}}})
	r := s.report(4)
	const want = `round,epoch,superseded,closed,seconds,clients,samples,norm,change_norm,loss,train.round,evaluate.loss
1,0,false,2030-01-01T00:00:01.000Z,1,1,0,0,0,9,1,
2,0,true,2030-01-01T00:00:02.000Z,1,1,0,0,0,8,,
2,1,false,2030-01-01T00:00:03.000Z,1,1,0,0,0,7,,0.5
`
	if diff := cmp.Diff(want, string(render(t, r, "csv"))); diff != "" {
		t.Error(diff)
	}
	loss := newChartSection(r.curves()).Charts[1].Lines
	if standing, givenUp := loss[0], loss[1]; standing.Last != "7" || len(standing.Dots) != 2 || !givenUp.GivenUp || givenUp.Dots[0].Label != "round 2: 8" {
		t.Errorf("the chart of the loss is %+v", loss)
	}
}

func TestTextStaysText(t *testing.T) {
	const markup = `</pre></title><b id="x">&`
	s := newStory(t, 1, 1)
	s.run.Spec.Name, s.run.Spec.Sweep = markup, map[string]string{markup: markup}
	s.run.Spec.Groups[0].Env = map[string]string{"KEY": "hunter2"}
	s.attempt(0, record.Attempt{Host: markup, Reason: markup, Start: at(0), End: at(1), Cause: record.Failed})
	s.close(1, map[string]float64{markup: 1, "=1+1": -2, "\t@a": 3, "a;-b": 4, "top-1": 5}, part(0, 0, 1))
	s.entries = append(s.entries, record.Entry{Time: at(1), Kind: "job", Text: markup})
	log := s.run.Log(s.run.Workers()[0], 1)
	_ = os.MkdirAll(filepath.Dir(log), 0o700)
	_ = os.WriteFile(log, []byte(strings.Repeat("early\n", 9000)+"10%\r\x1b[31m100%\x1b[0m\u202e\r\n"+markup+"\n"), 0o600)
	r := s.report(2)
	page := string(render(t, r, "html"))
	if strings.Contains(page, "<b id") || strings.Count(page, "<script") != 1 {
		t.Error("the page has markup from the run")
	}
	if !strings.Contains(page, "early\n100%\n&lt;/pre&gt;&lt;/title&gt;") || strings.Count(page, "early\n") != 18 {
		t.Error("the page lacks the last 20 lines of the log, as a terminal shows them")
	}
	rows, err := csv.NewReader(bytes.NewReader(render(t, r, "csv"))).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	want := [][]string{{"' @a", markup, "'=1+1", "a;'-b", "top-1"}, {"3", "1", "-2", "4", "5"}}
	if diff := cmp.Diff(want, [][]string{rows[0][9:], rows[1][9:]}); diff != "" {
		t.Error(diff)
	}
	for _, f := range Formats() {
		if bytes.Contains(render(t, r, f.Name), []byte("hunter2")) {
			t.Errorf("the %s has the value of a variable", f.Name)
		}
	}
}

func TestEachUpdateAndScoreOfAClient(t *testing.T) {
	s := newStory(t, 2, 1)
	early, late := part(0, 0, 1), part(0, 1, 2)
	early.Metrics, early.Late, early.Texts = map[string]float64{"loss": 4}, &record.Late{Staleness: 2}, map[string]string{"note": "=1+1"}
	late.Metrics, late.Late, late.Sent, late.Received = map[string]float64{"loss": 2}, &record.Late{}, 10, 20
	s.close(2, map[string]float64{"loss": 3}, early, late)
	scores := []record.Contribution{part(0, 2, 3), part(1, 2, 3)}
	scores[0].Metrics, scores[1].NaN = map[string]float64{"f1": 0.5}, []string{"f1"}
	s.entries = append(s.entries, record.Entry{Time: at(3), Kind: "score", Round: &record.RoundRecord{Round: 1, NaN: []string{"f1"}, Clients: scores}})
	const want = `round,epoch,superseded,client,rank,seconds,samples,sent_bytes,received_bytes,staleness,loss,evaluate.f1,text.note
1,0,false,0,0,1,,0,0,2,4,,'=1+1
1,0,false,0,0,1,,10,20,0,2,0.5,
1,0,false,1,,,,,,,,NaN,
`
	if diff := cmp.Diff(want, string(render(t, s.report(3), "clients"))); diff != "" {
		t.Error(diff)
	}
}

func TestGoodputEpsilonAndTheStopAreReported(t *testing.T) {
	r := newStory(t, 1, 1).report(1)
	s := r.Status
	s.Epsilon, r.facts.run.Spec.Federate.Privacy = new(1.25), &spec.Privacy{Delta: 1e-5}
	s.Goodput, s.Sent, s.Received, s.GoodputAdvice, s.Stopped = new(0.42), 3e6, 1e6, "try federate.pace", "-loss <b> is flat"
	for format, texts := range map[string][]string{
		"html":    {"<b>42%</b>", "<b>1.25</b>", "3.0 MB sent, 1.0 MB received", "try federate.pace", "-loss &lt;b&gt; is flat"},
		"json":    {`"goodput": 0.42`, `"epsilon": 1.25`, `"sent_bytes": 3000000`, `"stopped": "-loss`},
		"summary": {",0.42,3000000,1000000,'-loss <b> is flat"},
	} {
		for _, text := range texts {
			if !bytes.Contains(render(t, r, format), []byte(text)) {
				t.Errorf("the %s lacks %s", format, text)
			}
		}
	}
}

func TestThePageShowsTheTimeLeftIfItIsKnown(t *testing.T) {
	for _, left := range []float64{0, 90} {
		r := newStory(t, 1, 9).report(1)
		r.Status.SecondsLeft = left
		if shown := bytes.Contains(render(t, r, "html"), []byte("Time left")); shown != (left > 0) {
			t.Errorf("with %g seconds left, the card is shown: %v", left, shown)
		}
	}
}

func TestAPlaceIsNamedOnce(t *testing.T) {
	s := newStory(t, 2, 0)
	s.attempt(0, record.Attempt{Backend: "slurm", JobID: "4810", Host: "a1", Start: at(0)})
	s.attempt(1, record.Attempt{Backend: "vast", JobID: "9001", Host: "vast-9001", Start: at(0)})
	page := string(render(t, s.report(1), "html"))
	for text, want := range map[string]int{"<td>vast 9001": 2, "vast-9001": 0, "a1 (slurm 4810)": 1, "a1 <small>slurm 4810": 1} {
		if got := strings.Count(page, text); got != want {
			t.Errorf("the page has %q %d times, want %d", text, got, want)
		}
	}
}

func TestExtremeValuesCanBeDrawn(t *testing.T) {
	const most = math.MaxFloat64
	for _, values := range [][]float64{{0}, {0, 0}, {-most, most}, {most, most}, {5e-324, 0}, {1, 1 + 1e-15}, {1e15, 1e15 + 1}, {-3, -3}} {
		s := newStory(t, 1, len(values))
		for i, value := range values {
			s.close(float64(i), map[string]float64{"loss": value})
		}
		charts := newChartSection(s.report(9).curves()).Charts
		if text := fmt.Sprint(charts[0]); strings.Contains(text, "NaN") || strings.Contains(text, "Inf") || len(charts[0].Y) < 2 || len(charts[0].Y) > 6 {
			t.Errorf("%v gives %s", values, text)
		}
	}
}

// traced sums a trace's slices by thread and name, and checks that none overlap.
func traced(t *testing.T, r *Report) (sums map[string]time.Duration, slices int) {
	var trace struct{ TraceEvents []traceEvent }
	if err := json.Unmarshal(render(t, r, "trace"), &trace); err != nil {
		t.Fatal(err)
	}
	sums, pens := map[string]time.Duration{}, map[int]int64{}
	for _, e := range trace.TraceEvents {
		if e.Phase != "X" {
			continue
		} else if e.Time < pens[e.Thread] {
			t.Fatalf("%+v overlaps the slice before it", e)
		}
		pens[e.Thread], slices = e.Time+e.Duration, slices+1
		sums[fmt.Sprint(e.Thread, e.Name)] += time.Duration(e.Duration) * time.Microsecond
	}
	return sums, slices
}

func TestLargeRunsStaySmall(t *testing.T) {
	for _, size := range []struct{ workers, rounds int }{{4, 10_000}, {256, 1000}, {2000, 20}} {
		t.Run(fmt.Sprint(size.workers, "x", size.rounds), func(t *testing.T) {
			r := marathon(t, size.workers, size.rounds)
			if page := render(t, r, "html"); len(page) > 1<<20 {
				t.Errorf("the page has %d bytes", len(page))
			}
			if rows := bytes.Count(render(t, r, "csv"), []byte("\n")); rows != size.rounds+1 {
				t.Errorf("the CSV has %d rows", rows)
			}
			if slow := r.stragglerRows(); slow[0].Name != "main.1" || slow[0].Last != size.rounds {
				t.Errorf("the worst straggler is %+v", slow[0])
			}
		})
	}
}

func TestCondensedTraceKeepsTotals(t *testing.T) {
	r := marathon(t, 4, 2000)
	exact, all := traced(t, r)
	r.workers = append(r.workers, make([]*worker, maxSlices/1000)...) // they leave each lane less room
	for i := range r.workers[4:] {
		r.workers[4+i] = &worker{}
	}
	condensed, fewer := traced(t, r)
	if all < 16_000 || fewer > 2000+4*1000 {
		t.Errorf("%d slices became %d", all, fewer)
	}
	for key, want := range exact {
		if got := condensed[key]; (got - want).Abs() > 5*time.Millisecond {
			t.Errorf("%s lasts %s, and %s when condensed", key, want, got)
		}
	}
}

func TestFormatOfFile(t *testing.T) {
	for path, want := range map[string]string{
		"a.html": "html", "A.CSV": "csv", "a.json": "json", "a.trace.json": "trace", "out/trace.json": "trace", "a.trace": "trace", "a.pdf": "", "a.csv/b": "",
	} {
		if got, _ := ForFile(path); got.Name != want {
			t.Errorf("%s is %q, want %q", path, got.Name, want)
		}
	}
}

type counter struct{ bytes int }

func (c *counter) Write(p []byte) (int, error) {
	c.bytes += len(p)
	return len(p), nil
}

func BenchmarkLargestRun(b *testing.B) {
	r := marathon(b, 256, 10_000)
	for _, f := range Formats() {
		b.Run(f.Name, func(b *testing.B) {
			var out counter
			for b.Loop() {
				if err := f.Write(r, &out); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(out.bytes)/float64(b.N)/1e6, "MB")
		})
	}
}
