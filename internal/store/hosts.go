package store

import (
	"strings"

	"github.com/fedsub/fedsub/internal/record"
)

// Machine is the cell of the host with that name. It needs Init before its first write.
func (h *Home) Machine(name string) Cell[record.Machine] {
	return NewCell[record.Machine](h.System, h.Path("hosts", name))
}

// Machines lists the hosts that have a cell.
func (h *Home) Machines() ([]string, error) { return h.list("hosts") }

// FullDisk is the cell for what a host's own cannot hold, since older builds share that. It is a hint, and
// needs Init before its first write.
func (h *Home) FullDisk(name string) Cell[record.FullDisk] {
	// Under cache, only a name without a dot is taken for a cell.
	return NewCell[record.FullDisk](h.System, h.Path("cache", "full-"+strings.ReplaceAll(name, ".", "+")))
}
