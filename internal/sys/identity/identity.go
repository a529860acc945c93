// Package identity names processes. It holds values only, so that records can use it.
package identity

import "fmt"

// Process names one process for as long as it lives, though its number may be reused later.
type Process struct {
	Host  string `json:"host"`
	PID   int    `json:"pid"`
	Birth string `json:"birth,omitempty"` // when it started, in the kernel's terms
	Space string `json:"space,omitempty"` // the user and the namespace in which PID can be looked up
}

func (p Process) String() string { return fmt.Sprintf("pid %d on %s", p.PID, p.Host) }

// Near reports whether other can be looked up and signalled from p. Another user's process
// cannot: login nodes often hide those.
func (p Process) Near(other Process) bool { return p.Host == other.Host && p.Space == other.Space }
