package record

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/internal/spec"
)

// Revision names a version of a run's record, as LIFE.NONCE after the life that began with it. It is
// empty for the version that was submitted. All of a life's jobs and rounds go by one revision.
type Revision string

// NewRevision names a revision for a life. Resumes that race each have a nonce of their own.
func NewRevision(life int, nonce string) Revision { return Revision(fmt.Sprint(life, ".", nonce)) }

// Life is the first life with this revision.
func (r Revision) Life() int {
	text, _, _ := strings.Cut(string(r), ".")
	life, _ := strconv.Atoi(text) // the empty name is that of life 0
	return life
}

// Change is a key that a resume has changed, and the life that began with that.
type Change struct {
	Life int `json:"life"`
	spec.Change
}

// DescribeChanges lists changes on one line.
func DescribeChanges(changes []Change) string {
	var texts []string
	for _, change := range changes {
		texts = append(texts, change.String())
	}
	return strings.Join(texts, ", ")
}

// Revised returns the record of a later revision.
func (r *Run) Revised(name Revision, s spec.Spec, changes []spec.Change) Run {
	next := *r
	next.Revision, next.Spec, next.Changes = name, s, slices.Clone(r.Changes)
	for _, change := range changes {
		next.Changes = append(next.Changes, Change{Life: name.Life(), Change: change})
	}
	next.Format = max(r.Format, next.NeededFormat())
	return next
}
