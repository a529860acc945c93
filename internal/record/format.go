package record

import (
	"slices"

	"github.com/fedsub/fedsub/internal/spec"
)

// NeededFormat is the oldest run format that can hold this run. A build that is older than that
// leaves the run alone, where it would otherwise drop the fields that it does not know. So each
// feature with state of its own raises the result here, and only for the runs that use it.
func (r *Run) NeededFormat() int {
	const first, second = 1, 2
	// Any new federated run may come to have a folder for its model, or a metric that is NaN.
	newFederated := r.Spec.Federate != nil && r.Spec.Federate.MasterWeights
	hasSuspectsOrSecrets := r.Rents() || len(r.Spec.SecretNames()) > 0 || len(r.Burst().Countries) > 0 || r.Burst().Datacenter
	isForkedOrRevised := r.Fork != nil || r.Revision != ""
	hasNewKeys := r.Spec.Snapshot != nil || slices.ContainsFunc(r.Spec.Groups, needsFormat2)
	if newFederated || isForkedOrRevised || hasSuspectsOrSecrets || hasNewKeys {
		return max(second, r.Kind().RunFormat)
	}
	return max(first, r.Kind().RunFormat)
}

func needsFormat2(g spec.Group) bool {
	return len(g.Data) > 0 || g.OwnsJob() || g.MaxParallel > 0 || g.Resources.MaxMemoryMiB > 0
}
