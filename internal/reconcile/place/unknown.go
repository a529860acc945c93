package place

import (
	"fmt"
	"slices"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// AddUnreadable notes an active run whose jobs could not be read. r is nil if its record could not
// be either. Nothing is then handed out that the run may hold. lasting means that reading again will
// not help. Such a run does not hold up the cluster, whose scheduler never gives out a GPU twice.
func (l *Load) AddUnreadable(id string, r *record.Run, cause error, lasting bool) {
	why := fmt.Errorf("it is not known what run %s holds: %w", id, cause)
	if lasting {
		why = fmt.Errorf("%w; `fedsub cancel %s` ends that run", why, id)
	}
	mayHold := map[kind.Placement]bool{
		kind.OnNodes:     !lasting && (r == nil || r.Kind().Placement == kind.OnNodes),
		kind.OnLocalGPUs: r == nil || r.Kind().Placement == kind.OnLocalGPUs && asksForGPUs(r),
		kind.OnHostSlots: r == nil || mayUseHosts(r),
	}
	for placement, held := range mayHold {
		if !held {
			continue
		}
		if l.unknown == nil {
			l.unknown = map[kind.Placement]error{}
		}
		l.unknown[placement] = why
	}
}

func asksForGPUs(r *record.Run) bool {
	return slices.ContainsFunc(r.Spec.Groups, func(g spec.Group) bool { return g.Resources.GPUs > 0 })
}

func mayUseHosts(r *record.Run) bool {
	hasPins := r.Spec.Federate != nil && len(r.Spec.Federate.Pin) > 0
	return hasPins || r.Spec.Burst != nil && slices.Contains(r.Spec.Burst.To, spec.ToHosts)
}

// whyUnknown says which failed read keeps a demand from being decided, if any does.
func (d Demand) whyUnknown(load Load, capacity Capacity) error {
	placement := d.Kind().Placement
	switch {
	case placement == kind.OnLocalGPUs && !d.NeedsLocalGPUs():
		return nil
	case placement == kind.OnHostSlots && !mayUseHosts(d.Run):
		return nil
	case capacity.Unknown[placement] != nil:
		return capacity.Unknown[placement]
	case placement == kind.OnHostSlots && len(capacity.Hosts) == 0:
		return nil
	}
	return load.unknown[placement]
}
