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
	Privacy Privacy `json:"privacy,omitzero" format:"2"`
	// Strategy tells how the user's own program fares, if that closes the rounds.
	Strategy StrategyProgress `json:"strategy,omitzero" format:"2"`
	// Taken says, with async, how far each rank's updates have been used or dropped.
	Taken map[int]Taken `json:"taken,omitempty" format:"2"`
	// Call names a plan in the models folder, with which the closer asks idle agents to share in its averaging.
	Call string `json:"call,omitempty" format:"2"`
}

// StrategyProgress is what is known of a strategy's program.
type StrategyProgress struct {
	// Rank is the trainer whose agent ran it last, and may have it running still.
	Rank *int `json:"rank,omitempty"`
	// Failures counts those in a row.
	Failures int `json:"failures,omitempty"`
}

// Taken is how far the updates of one rank have been dealt with. A rank numbers its tasks from 1.
type Taken struct {
	// UpTo is the last task that has been. No update up to that one is ever used again.
	UpTo int `json:"up_to"`
	// Dropped counts the updates that were too stale, and InARow those since one was used.
	Dropped int `json:"dropped,omitempty"`
	InARow  int `json:"in_a_row,omitempty"`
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
	// Optimizer is the strategy's state, if it has any. Without keep.state only the last two models have it. That of
	// the user's own program is a folder, which also holds what it hands to the next round's tasks.
	Optimizer       string          `json:"optimizer,omitempty"`
	OptimizerDigest *weights.Digest `json:"optimizer_digest,omitempty"`
	// Metrics are the workers' weighted ones, and Scores the evaluation's.
	Metrics  map[string]float64 `json:"metrics,omitempty"`
	Scores   map[string]float64 `json:"scores,omitempty"`
	Unscored bool               `json:"unscored,omitempty"` // it waits for evaluation
	// ScoringSkipped means that the clients were to score it, and that none did.
	ScoringSkipped bool `json:"scoring_skipped,omitempty" format:"2"`
	// NaN names the workers' metrics that were not finite.
	NaN []string `json:"nan_metrics,omitempty" format:"2"`
	// Fingerprint stands for the digest of a model that only keep.every keeps. Digest then has only
	// the size, so that the state does not grow by a list of blocks for each.
	Fingerprint uint64 `json:"fingerprint,omitempty" format:"2"`
	// OptimizerFingerprint likewise stands for OptimizerDigest.
	OptimizerFingerprint uint64 `json:"optimizer_fingerprint,omitempty" format:"2"`
	// ClientStates is the file that says which state each client has with this model. Models may share one.
	ClientStates string `json:"client_states,omitempty" format:"2"`
	// Stateless means that the clients had states with this model, which have not been kept.
	Stateless bool `json:"stateless,omitempty" format:"2"`
	// NextClients, if not empty, are those that the strategy's program has chosen for the next round, ascending.
	NextClients []int `json:"next_clients,omitempty" format:"2"`
	// Trained is the seconds of all the training that has gone into the model.
	Trained float64 `json:"trained,omitempty" format:"2"`
}

// Files names what the model owns in the models folder, but for the states that ClientStates lists.
func (m *Model) Files() []string {
	return slices.DeleteFunc([]string{m.File, m.Optimizer, m.ClientStates}, func(name string) bool { return name == "" })
}

// OptimizerMatches reports whether a digest is that of the model's optimizer state.
func (m *Model) OptimizerMatches(digest weights.Digest) bool {
	if m.OptimizerFingerprint != 0 {
		return m.OptimizerFingerprint == fingerprint(digest)
	}
	return m.OptimizerDigest != nil && m.OptimizerDigest.Equal(digest)
}

// Matches reports whether a digest is the model's.
func (m *Model) Matches(digest weights.Digest) bool {
	if m.Fingerprint != 0 {
		return m.Fingerprint == fingerprint(digest)
	}
	return m.Digest.Equal(digest)
}

// Abridge replaces the model's digests with their fingerprints.
func (m *Model) Abridge() {
	if m.Fingerprint == 0 {
		m.Digest, m.Fingerprint = weights.Digest{Size: m.Digest.Size}, fingerprint(m.Digest)
	}
	if m.OptimizerDigest != nil {
		m.OptimizerDigest, m.OptimizerFingerprint = nil, fingerprint(*m.OptimizerDigest)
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

// Model returns the kept model of a round, or nil.
func (r *Rounds) Model(round int) *Model {
	for _, m := range slices.Backward(r.Models) {
		if m.Round == round {
			return m
		}
	}
	return nil
}

// Keeps reports whether a model is still kept, with all of its files.
func (r *Rounds) Keeps(model *Model) bool {
	return slices.ContainsFunc(r.Models, func(m *Model) bool { return slices.Equal(m.Files(), model.Files()) })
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
