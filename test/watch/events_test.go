package watch_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// lossesIn reads whole lines of events as the manual's script for MLflow does, and returns each round's loss.
func lossesIn(t *testing.T, lines string) (losses []float64) {
	t.Helper()
	for line := range strings.Lines(lines) {
		if !strings.HasSuffix(line, "\n") {
			break
		}
		var event struct {
			Kind  string
			Round struct {
				Round   int
				Metrics map[string]float64
			}
		}
		rig.Must(t, json.Unmarshal([]byte(line), &event))
		if event.Kind == "round" {
			rig.Equal(t, "the round's number", len(losses), event.Round.Round)
			losses = append(losses, event.Round.Metrics["loss"])
		}
	}
	return losses
}

func TestFollowedEventsAreLinesOfJSONThatArriveAsTheRunGoes(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	id := startGated(r)
	out, err := os.Create(r.Path("events.jsonl"))
	rig.Must(t, err)
	follower := r.Command("events", id, "-f", "--json")
	follower.Stdout = out
	rig.Must(t, follower.Start())
	rig.Must(t, out.Close())

	testenv.Await(t, "rounds 0 to 2", func() bool { return len(lossesIn(t, r.Read("events.jsonl"))) == 3 })
	r.Write("go", "")
	rig.Must(t, follower.Wait())
	rig.Equal(t, "the losses", []float64{0, 1, 2, 3}, lossesIn(t, r.Read("events.jsonl")))
}
