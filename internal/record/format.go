package record

import (
	"slices"

	"github.com/fedsub/fedsub/internal/spec"
)

// NeededFormat is the oldest run format that can hold this run. A build that is older than that
// leaves the run alone, where it would otherwise drop the fields that it does not know. So each
// feature with state of its own raises the result here, and only for the runs that use it.
func (r *Run) NeededFormat() int {
	const first = 1
	// An older build's ferry would send the edited project in place of the code snapshot.
	const withCodeSnapshot = 2
	const withRevisions = 2
	if r.Revision != "" {
		return max(withRevisions, r.Kind().RunFormat)
	}
	const withMaxMemory = 2
	if slices.ContainsFunc(r.Spec.Groups, func(g spec.Group) bool { return g.Resources.MaxMemoryMiB > 0 }) {
		return max(withMaxMemory, r.Kind().RunFormat)
	}
	if r.Spec.Snapshot != nil {
		return max(withCodeSnapshot, r.Kind().RunFormat)
	}
	return max(first, r.Kind().RunFormat)
}
