package listing

import (
	"strings"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// Stage is how far a job has come.
type Stage string

// The stages of a job.
const (
	Held    Stage = "held"   // it waits for Start, or someone has put it on hold
	Queued  Stage = "queued" // or booting
	Running Stage = "running"
	// Suspended means that the backend has stopped its processes, heartbeats included, and will let them go on.
	Suspended Stage = "suspended"
	Ending    Stage = "ending" // it does no more work, but is not gone
	Ended     Stage = "ended"
)

// Seen is what a backend says of a job.
type Seen struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	Stage Stage  `json:"stage"`
	// Cause is why it ends, if the backend can tell. Done only says that no fault was noticed.
	Cause record.Cause `json:"cause,omitempty"`
	// Detail says in words why it waits or how it ended.
	Detail string `json:"detail,omitempty"`
	// Fatal means that a new job would fare no better. Of a rental it means that its order may be at fault.
	Fatal bool          `json:"fatal,omitempty"`
	Time  spec.Duration `json:"time,omitempty"` // its limit

	Rate      float64           `json:"rate,omitempty"`
	Endpoints []record.Endpoint `json:"endpoints,omitempty"`
}

// MarkTooLarge notes that a queued job can never start, though a smaller one might. Listings are shared
// with older builds and so gain no field. Those builds take it for any Fatal job.
func (s *Seen) MarkTooLarge() { s.Fatal, s.Cause = true, record.Unfit }

// TooLarge reports what MarkTooLarge has noted.
func (s Seen) TooLarge() bool { return s.Fatal && s.Cause == record.Unfit }

// Scope is the cluster that a job's id belongs to. That follows a semicolon, and is empty for the
// cluster that this machine is part of.
func Scope(id string) string {
	_, scope, _ := strings.Cut(id, ";")
	return scope
}

// SameID reports whether two ids of jobs that bear one name can be the same job's. A job on this
// machine's own cluster has its scope in its id only if the request or the query named that cluster.
func SameID(a, b string) bool {
	numberA, scopeA, _ := strings.Cut(a, ";")
	numberB, scopeB, _ := strings.Cut(b, ";")
	return numberA == numberB && (scopeA == scopeB || scopeA == "" || scopeB == "")
}
