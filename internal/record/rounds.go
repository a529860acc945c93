package record

import (
	"fmt"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/sys/identity"
)

// Rounds is the progress of federated training. It changes by whole rounds.
type Rounds struct {
	Target int `json:"target"`
	// Epoch counts falls back to an earlier model. A round commits once in each.
	Epoch int `json:"epoch,omitempty"`
	// Fallback tells of the last one.
	Fallback string `json:"fallback,omitempty"`
	// Serial counts inboxes. Every file in the models folder starts with the serial that it was
	// staged for, which tells clean-up whether anyone could still commit it.
	Serial int `json:"serial"`
	// Inbox is the folder that takes the open round's updates.
	Inbox  string    `json:"inbox"`
	Opened time.Time `json:"opened"`
	// First means that no round has committed in this life, so queued workers get a short grace.
	First bool `json:"first,omitempty"`
	// Models are those on disk, oldest first.
	Models []*Model `json:"models,omitempty"`
	// Seconds is how long the last round took.
	Seconds float64 `json:"seconds,omitempty"`
	// Scores are the latest evaluation's.
	Scores map[string]float64 `json:"scores,omitempty"`
	// NaNScores names those of its metrics that were not finite.
	NaNScores []string `json:"nan_scores,omitempty" format:"2"`
	// Unchanged counts the last rounds in a row whose updates equalled their model.
	Unchanged int    `json:"unchanged,omitempty" format:"2"`
	Output    Output `json:"output,omitzero" format:"2"`
	// Stopped says why training has ended before its Target.
	Stopped string  `json:"stopped,omitempty" format:"2"`
	Plateau Plateau `json:"plateau,omitzero" format:"2"`
}

// Plateau follows the metric of federate.stop.
type Plateau struct {
	// Best is its best value, which BestRound had. That is 0 before the first value.
	Best      float64 `json:"best,omitempty"`
	BestRound int     `json:"best_round,omitempty"`
	// Length counts the values since then, of which LastRound had the last.
	Length    int `json:"length,omitempty"`
	LastRound int `json:"last_round,omitempty"`
}

// Output is how far federate.output has been written.
type Output struct {
	// Round is that of the model which is there.
	Round int `json:"round,omitempty"`
	// Owned means that the path was free when the run first came to it, so that what is there is the run's.
	Owned bool `json:"owned,omitempty"`
	// Writer has been at it since Since.
	Writer  identity.Process `json:"writer,omitzero"`
	Since   time.Time        `json:"since,omitzero"`
	Failure string           `json:"failure,omitempty"`
}

// Model is a committed round's result. Round 0 is the first model.
type Model struct {
	Round  int            `json:"round"`
	File   string         `json:"file"` // empty once gc has removed it
	Digest weights.Digest `json:"digest"`
	// Optimizer is the strategy's state, if it has any and this is one of the last two models.
	Optimizer       string          `json:"optimizer,omitempty"`
	OptimizerDigest *weights.Digest `json:"optimizer_digest,omitempty"`
	// Metrics are the workers' weighted ones, and Scores the evaluation's.
	Metrics  map[string]float64 `json:"metrics,omitempty"`
	Scores   map[string]float64 `json:"scores,omitempty"`
	Unscored bool               `json:"unscored,omitempty"` // it waits for evaluation
	// NaN names the workers' metrics that were not finite.
	NaN []string `json:"nan_metrics,omitempty" format:"2"`
	// Fingerprint stands for the digest of a model that only keep.every keeps. Digest then has only
	// the size, so that the state does not grow by a list of blocks for each.
	Fingerprint uint64 `json:"fingerprint,omitempty" format:"2"`
}

// Files names what the model owns in the models folder.
func (m *Model) Files() []string {
	return slices.DeleteFunc([]string{m.File, m.Optimizer}, func(name string) bool { return name == "" })
}

// Matches reports whether a digest is the model's.
func (m *Model) Matches(digest weights.Digest) bool {
	if m.Fingerprint != 0 {
		return m.Fingerprint == fingerprint(digest)
	}
	return m.Digest.Equal(digest)
}

// Abridge replaces the model's digest with its fingerprint.
func (m *Model) Abridge() {
	if m.Fingerprint == 0 {
		m.Digest, m.Fingerprint = weights.Digest{Size: m.Digest.Size}, fingerprint(m.Digest)
	}
}

func fingerprint(digest weights.Digest) uint64 {
	return xxh3.HashString(fmt.Sprint(digest.Manifest())) | 1 // never zero
}

// Newest returns the last committed model, or nil before there is one.
func (r *Rounds) Newest() *Model {
	if len(r.Models) == 0 {
		return nil
	}
	return r.Models[len(r.Models)-1]
}

// Open is the number of the round that takes updates.
func (r *Rounds) Open() int {
	if m := r.Newest(); m != nil {
		return m.Round + 1
	}
	return 0
}

// Committed counts the committed rounds.
func (r *Rounds) Committed() int { return max(r.Open()-1, 0) }

// Complete reports that the last round has committed.
func (r *Rounds) Complete() bool { return r.Open() > r.Target || r.Stopped != "" }

// Unscored returns the oldest model that waits for evaluation, or nil.
func (r *Rounds) Unscored() *Model {
	if i := slices.IndexFunc(r.Models, func(m *Model) bool { return m.Unscored }); i >= 0 {
		return r.Models[i]
	}
	return nil
}
