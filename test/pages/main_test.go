// Package pages_test uses the pages in Chromium, and the event files in TensorBoard, as a researcher would.
package pages_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/testing/browser"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/vast/vasttest"
	"github.com/fedsub/fedsub/vast/vasttest/machine"
)

func TestMain(m *testing.M) { rig.Main(m) }

const markup = `</script><img src=x onerror="document.title='markup ran'">`

// place is where a test's workers run.
type place struct {
	name string
	// user returns someone whose runs go there, with the keys of a spec that sends them.
	user func(*testing.T) (r *rig.Rig, keys string)
}

var places = []place{
	{"local", func(t *testing.T) (*rig.Rig, string) { return rig.New(t), "backend: local\n" }},
	{"slurm", func(t *testing.T) (*rig.Rig, string) { return rig.OnLab(t, lab.Start(t), nil), "backend: slurm\n" }},
	{"vast", renter},
}

func renter(t *testing.T) (*rig.Rig, string) {
	if err := machine.Check(); err != nil {
		testenv.Missing(t, err.Error())
	}
	r := rig.New(t)
	market, err := vasttest.Start(vasttest.Config{Machines: true, Hide: []string{r.Root}, Env: []string{"PATH=" + rig.Bin(t) + ":/usr/bin:/bin"}})
	rig.Must(t, err)
	t.Cleanup(func() { _ = market.Close() })
	r.Env = append(r.Env, "VAST_URL="+market.URL, "VAST_API_KEY="+market.Key)
	return r, "burst: {budget: 5, min_workers: 1}\nsync: [train.sh]\n"
}

// signIn starts a server and a browser that shows its list. The pages may log and throw nothing.
func signIn(t *testing.T, r *rig.Rig) (*rig.Server, *browser.Browser) {
	s, b := r.Serve(), browser.Start(t)
	b.Open(s.Link)
	t.Cleanup(func() {
		if len(b.Problems) > 0 {
			t.Errorf("the browser complained: %s", b.Problems)
		}
	})
	return s, b
}

// chartsAreLive is a condition: the script has taken over the charts.
const chartsAreLive = `document.querySelector(".plot[tabindex] .line")`

func contains(t *testing.T, what, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%s lacks %q:\n%.3000s", what, want, text)
		}
	}
}

// lossOf is the loss of a long run in a round. It has all of a float's digits.
func lossOf(round int) float64 {
	return 50/float64(round+20) + 0.002*(1+math.Sin(float64(round*round)))
}

// inEveryPlace runs a test once for each place, side by side.
func inEveryPlace(t *testing.T, test func(t *testing.T, where place)) {
	t.Parallel()
	for _, where := range places {
		t.Run(where.name, func(t *testing.T) {
			t.Parallel()
			test(t, where)
		})
	}
}

// longRun returns a real run of one round, whose journal has been made that of many. keys are more lines for its spec.
func longRun(r *rig.Rig, keys string, workers, rounds int) (id string) {
	r.Write("train.sh", "exec toy")
	id = r.Submit(fmt.Sprintf("name: long\ncount: %d\ncommand: sh train.sh\nfederate: {rounds: 1}\n%s", workers, keys))
	r.Wait(0, id)
	run := r.Open(id)
	file, err := os.Create(run.Path("journal", "long.jsonl"))
	rig.Must(r.T, err)
	defer file.Close()
	out := bufio.NewWriter(file)
	lines := json.NewEncoder(out)
	_, err = run.Change(func(s *record.State) error {
		for _, entry := range s.Outbox {
			rig.Must(r.T, lines.Encode(entry))
		}
		for round := 2; round <= rounds; round++ {
			summary := madeUpRound(round, workers, s.Ended)
			s.LastEntry, s.Ended = s.LastEntry+1, s.Ended.Add(time.Second)
			rig.Must(r.T, lines.Encode(record.Entry{N: s.LastEntry, Time: s.Ended, Kind: "round", Text: fmt.Sprint("round ", round), Round: summary}))
		}
		s.Outbox, s.Rounds.Target, s.Rounds.Newest().Round = nil, rounds, rounds
		return out.Flush()
	})
	rig.Must(r.T, err)
	return id
}

// madeUpRound lasts a second.
func madeUpRound(round, workers int, opened time.Time) *record.RoundRecord {
	summary := &record.RoundRecord{
		Round: round, Opened: opened, Seconds: 1, Metrics: map[string]float64{"loss": lossOf(round)},
		Norm: 20 + 1e-7*math.Sin(float64(round*round)), ChangeNorm: 1 / math.Sqrt(float64(round)),
	}
	samples := int64(100)
	for rank := range workers {
		took := time.Duration(600+(round*7+rank*13)%300) * time.Millisecond
		summary.Clients = append(summary.Clients, record.Contribution{
			Client: rank, Rank: rank, Attempt: 1, Start: opened, End: opened.Add(took), Samples: &samples,
			Metrics: map[string]float64{"loss": lossOf(round) * (0.9 + 0.2*float64(rank)/float64(workers-1))},
		})
	}
	return summary
}
