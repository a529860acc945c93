package notify

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/store"
)

// message is what a channel gets. Its names are a promise.
type message struct {
	// ID is the same in every try, so that a receiver can drop a repeat.
	ID      string             `json:"id"`
	Event   string             `json:"event"`
	Text    string             `json:"text"`
	Time    time.Time          `json:"time"`
	Run     string             `json:"run"`
	Name    string             `json:"name"`
	State   record.Phase       `json:"state"`
	Reason  string             `json:"reason"`
	Round   int                `json:"round"`
	Rounds  int                `json:"rounds"`
	Model   string             `json:"model"`
	Metrics map[string]float64 `json:"metrics"`
	Cost    float64            `json:"cost_usd"`
	Budget  float64            `json:"budget_usd"`
	Pretend bool               `json:"pretend,omitempty"`

	dir string // where a command runs
}

// compose adds how the run stands now. If that cannot be read, the notice goes without it.
func compose(r *store.Run, n *record.Notice) message {
	m := message{
		ID: fmt.Sprintf("%s.%s.%d", r.ID, n.Kind, n.At.UnixMilli()), Event: n.Kind, Text: n.Text, Time: n.At,
		Run: r.ID, Name: r.Spec.Name, Metrics: map[string]float64{}, dir: r.Spec.Dir,
	}
	if s, err := view.Read(r); err == nil {
		m.State, m.Reason, m.Round, m.Rounds, m.Model = s.State, s.Reason, s.Round, s.Rounds, s.Model
		m.Metrics, m.Cost, m.Budget = s.Metrics, s.Cost, s.Budget
		m.Pretend = s.Pretend
		if m.Pretend {
			m.Text += " (a rehearsal, with pretend money)"
		}
	}
	return m
}

func (m message) json() []byte {
	data, _ := json.Marshal(m) // its numbers were read from JSON, so all are finite
	return append(data, '\n')
}

func (m message) env() []string {
	env := []string{
		"FEDSUB_EVENT=" + m.Event, "FEDSUB_TEXT=" + m.Text, "FEDSUB_RUN=" + m.Run, "FEDSUB_NAME=" + m.Name,
		"FEDSUB_RUN_STATE=" + string(m.State), "FEDSUB_REASON=" + m.Reason, "FEDSUB_MODEL=" + m.Model, fmt.Sprintf("FEDSUB_COST=%.2f", m.Cost),
	}
	for i := range env {
		env[i] = strings.ReplaceAll(env[i], "\x00", "") // no variable can hold one
	}
	return env
}
