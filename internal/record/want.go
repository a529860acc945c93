package record

import (
	"slices"
	"time"
)

// Want is work that no job covers.
type Want struct {
	// Backend is where it should go. Elsewhere stands for the places in To.
	Backend string   `json:"backend"`
	Parts   []Part   `json:"parts"`
	To      []string `json:"to,omitempty"`
	// Min is the fewest workers that are of use in one job. Zero means all of them.
	Min int `json:"min,omitempty"`
	// Whole asks for all of them in one job, if that can be had at all.
	Whole bool `json:"whole,omitempty"`
	After int  `json:"after,omitempty"` // the job that this one is to succeed
	// Slot means that its ranks have never started, and are to get slots.
	Slot bool `json:"slot,omitempty" format:"2"`
	// Unfit nodes must be left out, and Suspect ones should be.
	Unfit   []string `json:"unfit,omitempty"`
	Suspect []string `json:"suspect,omitempty"`
	// Reason says why it waits. Planned and Load tell when, and against what, that was found.
	Reason  string    `json:"reason,omitempty"`
	Planned time.Time `json:"planned,omitzero"`
	Load    string    `json:"load,omitempty"`
}

// Elsewhere is the Backend of a want for hosts or rentals.
const Elsewhere = "elsewhere"

// Same reports whether both ask for the same workers in the same place.
func (w *Want) Same(other *Want) bool {
	return w.Backend == other.Backend && w.After == other.After && w.Slot == other.Slot &&
		slices.EqualFunc(w.Parts, other.Parts, func(a, b Part) bool {
			return a.Group == b.Group && a.MemoryMiB == b.MemoryMiB && slices.Equal(a.Ranks, b.Ranks)
		})
}

// Group is the group of its first part. Only a gang's want has more than one.
func (w *Want) Group() string { return w.Parts[0].Group }
