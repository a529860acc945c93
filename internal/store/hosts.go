package store

import "github.com/fedsub/fedsub/internal/record"

// Machine is the cell of the host with that name. It needs Init before its first write.
func (h *Home) Machine(name string) Cell[record.Machine] {
	return NewCell[record.Machine](h.System, h.Path("hosts", name))
}

// Machines lists the hosts that have a cell.
func (h *Home) Machines() ([]string, error) { return h.list("hosts") }
