package control

import (
	"os"
	"path/filepath"

	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/reconcile/rent"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// MainGroup is the group that estimates for a whole run are about: the one that trains, or else the last.
func MainGroup(r *store.Run) string {
	if f := r.Spec.Federate; f != nil {
		return f.Group
	}
	return r.Spec.Groups[len(r.Spec.Groups)-1].Name
}

// FirstTraffic estimates the traffic of a run that has not been submitted.
func FirstTraffic(r *store.Run) rent.Traffic {
	var model rent.ModelSize
	if f := r.Spec.Federate; f != nil && f.Init.File != "" {
		model = measureModel(f.Init.File)
	}
	return rent.TrafficOf(&r.Run, MainGroup(r), model)
}

func trafficOf(r *store.Run, s *record.State, group string) rent.Traffic {
	var model rent.ModelSize
	if !r.Batch(group) && s.Rounds.Newest() != nil {
		newest := s.Rounds.Newest()
		model.Bytes = newest.Digest.Size
		if r.Spec.Federate.QuantizedBits() > 0 {
			model.Values = measureModel(r.Models(newest.File)).Values
		}
	}
	return rent.TrafficOf(&r.Run, group, model)
}

// measureModel counts a file, or a folder's weights. It leaves at zero what it cannot read.
func measureModel(path string) (size rent.ModelSize) {
	names := []string{""}
	if model, err := weights.Open(path); err == nil {
		if parts, _ := model.Parts(); len(parts) > 0 {
			names = parts
		}
		for _, tensor := range model.Tensors() {
			values := int64(1)
			for _, length := range tensor.Shape {
				values *= int64(length)
			}
			size.Values += values
		}
		_ = model.Close()
	}
	for _, name := range names {
		if info, err := os.Stat(filepath.Join(path, name)); err == nil {
			size.Bytes += info.Size()
		}
	}
	return size
}
