package listing

import (
	"strconv"

	"github.com/fedsub/fedsub/internal/backend/array"
	"github.com/fedsub/fedsub/internal/record"
)

// WithScripts is among a listing's Scopes if the listing would show the jobs of scripts, which bear
// their users' names. Older builds do not see those, and leave this out when they renew a listing.
const WithScripts = "+scripts"

// Index is a listing whose jobs can be looked up by name. One serves all the runs of a tick.
type Index struct {
	Listing
	byName map[string][]Seen
	// An array has a row for each element that has left the queue, and one row for all the rest.
	elements map[element][]Seen
	queued   map[string][]queuedElements
}

type element struct {
	name  string
	index int
}

type queuedElements struct {
	Seen
	indexes array.Indexes
	// cutShort means that the row's list of indexes is incomplete.
	cutShort bool
}

// NewIndex indexes a listing.
func NewIndex(l Listing) *Index {
	index := &Index{Listing: l, byName: make(map[string][]Seen, len(l.Jobs)), elements: map[element][]Seen{}, queued: map[string][]queuedElements{}}
	for _, seen := range l.Jobs {
		_, elements := array.SplitID(seen.ID)
		if elements == "" {
			index.byName[seen.Name] = append(index.byName[seen.Name], seen)
			continue
		}
		if n, err := strconv.Atoi(elements); err == nil {
			key := element{seen.Name, n}
			index.elements[key] = append(index.elements[key], seen)
			continue
		}
		indexes, err := array.Parse(elements)
		index.queued[seen.Name] = append(index.queued[seen.Name], queuedElements{seen, indexes, err != nil})
	}
	return index
}

// Named returns the jobs with that name that are no arrays. A request that was repeated by mistake leaves several.
func (i *Index) Named(name string) []Seen { return i.byName[name] }

// Find returns what is listed of a job that was requested under that name. The id is the job's own.
func (i *Index) Find(name string, job *record.Job) (seen Seen, listed bool) {
	for _, seen := range i.candidates(name, job) {
		if !job.HasID() || SameID(seen.ID, job.ID) {
			return seen, true
		}
	}
	return Seen{}, false
}

func (i *Index) candidates(name string, job *record.Job) []Seen {
	if job.Array == 0 {
		return i.byName[name]
	}
	found := i.elements[element{name, job.Element}]
	for _, row := range i.queued[name] {
		if row.cutShort || row.indexes.Contains(job.Element) {
			row.ID = job.OwnID(array.WholeID(row.ID))
			found = append(found[:len(found):len(found)], row.Seen)
		}
	}
	return found
}

// SameRequest is SameID for ids that may be those of different elements of one array.
func SameRequest(a, b string) bool { return SameID(array.WholeID(a), array.WholeID(b)) }
