package rent

import (
	"math"

	"github.com/fedsub/fedsub/internal/record"
)

// ModelSize is the size of a run's model. Each figure is zero if it is not known.
type ModelSize struct{ Bytes, Values int64 }

// Traffic estimates the bytes that one worker's machine gets and sends.
type Traffic struct {
	// Sync and FirstModel go to it once.
	Sync, FirstModel int64
	// Down goes to it in each round, and Up comes from it.
	Down, Up int64
}

// TrafficOf goes by the sizes at submit for a model that does not exist yet.
func TrafficOf(r *record.Run, group string, model ModelSize) Traffic {
	traffic := Traffic{Sync: r.SyncBytes[group]}
	if r.Batch(group) {
		return traffic
	}
	f := r.Spec.Federate
	if model.Bytes == 0 {
		model.Bytes = int64(f.Init.SizeMiB) << 20
	}
	traffic.FirstModel = model.Bytes
	traffic.Down = f.WireBytes(model.Bytes, model.Values)
	updatesEach := 1.0
	if f.Clients > 0 {
		updatesEach = math.Ceil(float64(f.Clients) * f.Fraction / float64(r.Spec.Group(f.Group).Count))
	}
	traffic.Up = traffic.Down * int64(updatesEach)
	return traffic
}

// SetupGB is what goes to a machine before its first task, beside the image.
func (t Traffic) SetupGB() float64 { return float64(t.Sync+t.FirstModel) / gigabyte }
