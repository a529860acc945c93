package record

import (
	"time"

	"github.com/fedsub/fedsub/internal/sys/identity"
)

// Machine is what is known of one of the user's own hosts, listed or joined.
type Machine struct {
	// Joined means that the machine dialled in. Desk is the process at this end of its connection,
	// which renews Beat while that lasts.
	Joined bool             `json:"joined,omitempty"`
	Desk   identity.Process `json:"desk,omitzero"`
	Beat   time.Time        `json:"beat,omitzero"`
	// Identity tells a machine that comes back from another that has the same name.
	Identity string `json:"identity,omitempty"`
	Slots    int    `json:"slots,omitempty"`
	// Jobs are those that ticks have asked the desk to serve.
	Jobs []JobRef `json:"jobs,omitempty"`

	GPUs []string `json:"gpus,omitempty"` // their names
	// Busy lists the GPUs, by position, that someone else's process holds.
	Busy []int `json:"busy,omitempty"`
	// Problem says why the machine takes no work at all.
	Problem string `json:"problem,omitempty"`
	// Checked is when GPUs, Busy and Problem were found.
	Checked time.Time `json:"checked,omitzero"`
}

// JobRef names a job of a run.
type JobRef struct {
	Run string `json:"run"`
	N   int    `json:"n"`
}

// HasFullDisk follows the host's name in the reason of an attempt that ended for that.
const HasFullDisk = "has a full disk"

// FullDisk is the last finding that a host's disk was full.
type FullDisk struct {
	Found time.Time `json:"found,omitzero"`
	// Room is the bytes that were free once the worker had left.
	Room int64 `json:"room,omitempty"`
}

// StillHolds reports that the host, which now has so many free bytes, is to be passed over since that is hardly
// more than then. After an hour it is tried again, as the next worker may need less.
func (d *FullDisk) StillHolds(now time.Time, room int64) bool {
	const margin = 1 << 20
	return now.Sub(d.Found) < time.Hour && room <= d.Room+d.Room/10+margin
}
