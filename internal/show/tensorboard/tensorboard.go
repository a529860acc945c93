// Package tensorboard writes a run's rounds as TensorBoard's event files.
package tensorboard

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
)

// mostPending is how many bytes are gathered before they are written.
const mostPending = 1 << 20

// Writer turns a run's events into one file. It is a view.Listener.
type Writer struct {
	path    string
	written int64
	pending []byte
	// lastRound is the round that closed last.
	lastRound int
}

// NewWriter returns a writer to the run's own folder within parent. It writes nothing yet.
func NewWriter(parent string, run *record.Run) *Writer {
	name := fmt.Sprintf("events.out.tfevents.%d.fedsub", run.Created.Unix())
	return &Writer{
		path:    filepath.Join(parent, folderName(run), name),
		pending: slices.Concat(versionEvent(run.Created), startEvent(run.Created, 0)),
	}
}

// Folder is where the file is.
func (w *Writer) Folder() string { return filepath.Dir(w.path) }

var unsafeInName = regexp.MustCompile(`[^\pL\pN_.,=+-]+`)

// folderName is what TensorBoard calls the run: its id and its swept values.
func folderName(run *record.Run) string {
	const mostBytes = 240 // a file's name may have 255
	name := run.ID
	for _, swept := range slices.Sorted(maps.Keys(run.Spec.Sweep)) {
		name += "," + shortName(swept, run.Spec.Sweep) + "=" + run.Spec.Sweep[swept]
	}
	name = unsafeInName.ReplaceAllString(name, "_")
	return strings.ToValidUTF8(name[:min(len(name), mostBytes)], "")
}

// shortName is the last part of a swept key, as lr is of federate.strategy.lr, unless another ends the same way.
func shortName(swept string, sweep map[string]string) string {
	lastPart := func(key string) string { return key[strings.LastIndexByte(key, '.')+1:] }
	for other := range sweep {
		if other != swept && lastPart(other) == lastPart(swept) {
			return swept
		}
	}
	return lastPart(swept)
}

// Tell takes rounds and scores, and passes over other events.
func (w *Writer) Tell(e view.Event) error {
	round := e.Round
	switch {
	case round == nil:
	case e.Kind == "score":
		w.pending = append(w.pending, scalarsEvent(e.Time, round.Round, metricScalars("evaluate", round))...)
	case e.Kind == "round" && round.Round > 0:
		if fellBack := round.Round <= w.lastRound; fellBack {
			w.pending = append(w.pending, startEvent(e.Time, round.Round)...)
		}
		w.lastRound = round.Round
		scalars := append(metricScalars("train", round), roundScalars(round)...)
		w.pending = append(w.pending, scalarsEvent(e.Time, round.Round, scalars)...)
	}
	if len(w.pending) < mostPending {
		return nil
	}
	return w.Flush()
}

// Flush writes what has been told. It keeps no file open, since a sweep may have a thousand runs.
func (w *Writer) Flush() error {
	if len(w.pending) == 0 {
		return nil
	}
	if err := writeAt(w.path, w.pending, w.written); err != nil {
		return err
	}
	w.written += int64(len(w.pending))
	w.pending = nil
	return nil
}

// metricScalars gives the round's metrics, as in train/loss, and each client's, as in train_clients/loss/3.
func metricScalars(section string, round *record.RoundRecord) (scalars []scalar) {
	add := func(prefix, suffix string, metrics map[string]float64) {
		for _, name := range slices.Sorted(maps.Keys(metrics)) {
			scalars = append(scalars, scalar{prefix + name + suffix, metrics[name]})
		}
	}
	add(section+"/", "", record.WithNaN(round.Metrics, round.NaN))
	for _, part := range round.Clients {
		add(section+"_clients/", fmt.Sprint("/", part.Client), record.WithNaN(part.Metrics, part.NaN))
	}
	return scalars
}

// roundScalars are what fedsub itself measures.
func roundScalars(round *record.RoundRecord) []scalar {
	return []scalar{
		{"round/seconds", round.Seconds},
		{"round/clients", float64(len(round.Clients))},
		{"round/samples", float64(round.Samples)},
		{"round/norm", round.Norm},
		{"round/change_norm", round.ChangeNorm},
	}
}
