package reconcile

import (
	"slices"

	"github.com/fedsub/fedsub/internal/record"
)

// applyNeeds gives each want the memory and the suspect nodes that its workers' attempts call for.
// Workers that may start one by one go in different wants if their needs differ. Those that must
// start together all get what any of them needs.
func applyNeeds(d *draft) {
	var wants []*record.Want
	for _, want := range d.State.Wants {
		independent := want.Min == 1 && !want.Whole && want.Backend != record.Elsewhere
		if independent {
			wants = append(wants, d.splitByNeeds(want)...)
			continue
		}
		for i, part := range want.Parts {
			for _, rank := range part.Ranks {
				addNeeds(want, i, d.needs(part.Group, rank))
			}
		}
		wants = append(wants, want)
	}
	d.State.Wants = wants
}

func (d *draft) needs(group string, rank int) record.Needs {
	id := record.WorkerID{Group: group, Rank: rank}
	worker := d.Workers[id]
	if worker == nil {
		return record.Needs{}
	}
	return d.Run.Needs(d.State, id, worker)
}

// splitByNeeds divides a want of one part, in the order of the pieces' lowest ranks.
func (d *draft) splitByNeeds(want *record.Want) (pieces []*record.Want) {
	byNeeds := map[record.Needs]*record.Want{}
	for _, rank := range want.Parts[0].Ranks {
		needs := d.needs(want.Group(), rank)
		piece := byNeeds[needs]
		if piece == nil {
			piece = new(*want)
			piece.Parts = slices.Clone(want.Parts)
			piece.Parts[0].Ranks = nil
			addNeeds(piece, 0, needs)
			byNeeds[needs] = piece
			pieces = append(pieces, piece)
		}
		piece.Parts[0].Ranks = append(piece.Parts[0].Ranks, rank)
	}
	return pieces
}

func addNeeds(want *record.Want, part int, needs record.Needs) {
	want.Parts[part].MemoryMiB = max(want.Parts[part].MemoryMiB, needs.MemoryMiB)
	isNewSuspect := needs.AvoidNode != "" && !slices.Contains(want.Suspect, needs.AvoidNode)
	if isNewSuspect && want.Backend != record.Elsewhere {
		want.Suspect = slices.Concat(want.Suspect, []string{needs.AvoidNode}) // a copy, as wants share the list
	}
}
