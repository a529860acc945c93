package ferry

import (
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/runner"
)

// noteHost tells ticks, and `fedsub nodes`, what was found on one of the user's own machines.
// That is only a hint, so a failure to write it is ignored.
func (f *Ferry) noteHost(change func(*record.Machine)) {
	cell := f.run.Home.Machine(f.Job().Remote.Host)
	if cell.Init() != nil {
		return
	}
	_, _ = cell.Update(func(m *record.Machine) error {
		change(m)
		m.Checked = f.run.Home.Now()
		return nil
	})
}

// NoteFullDisk keeps work away from the host until it has more than so many bytes free.
func (f *Ferry) NoteFullDisk(room int64) {
	cell := f.run.Home.FullDisk(f.Job().Remote.Host)
	if cell.Init() != nil {
		return
	}
	// Without the note the host is only tried again sooner.
	_, _ = cell.Update(func(disk *record.FullDisk) error {
		*disk = record.FullDisk{Found: f.run.Home.Now(), Room: room}
		return nil
	})
}

// diskIsStillFull reports that the host has hardly more room than when its disk was last found full.
func (f *Ferry) diskIsStillFull(room int64) bool {
	last, err := f.run.Home.FullDisk(f.Job().Remote.Host).Read()
	return err == nil && last.Value.StillHolds(f.run.Home.Now(), room)
}

// DescribeGPUs copies into a machine's record what it says of its GPUs.
func DescribeGPUs(m *record.Machine, hello runner.Hello) {
	const maxCards = 64
	m.GPUs, m.Busy = nil, nil
	for position, card := range hello.Cards[:min(len(hello.Cards), maxCards)] {
		m.GPUs = append(m.GPUs, Sanitize(card.Name))
		if card.Busy {
			m.Busy = append(m.Busy, position)
		}
	}
}
