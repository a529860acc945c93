package store

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/sys"
)

// A resume that changes the spec saves the new record under revisions/, with a name of its own. The
// change to the state that begins the new life names that revision, so both take effect or neither
// does. run.json is replaced afterwards. That tells older builds to leave the run alone, and keeps
// the spec at hand should the state be damaged.

// ErrRevised means that the state belongs to another revision than the Run that it was read through.
var ErrRevised = errors.New("has just been resumed with a changed spec; try again")

const revisionsFolder = "revisions"

func (r *Run) revisionPath(name record.Revision) string {
	if name == "" {
		name = "0"
	}
	return r.Path(revisionsFolder, string(name)+".json")
}

// checkRevision keeps a process from acting on a state with the spec of another life.
func (r *Run) checkRevision(s *record.State) error {
	recordIsLost := len(r.Spec.Groups) == 0
	if s.Revision == r.Revision || recordIsLost {
		return nil
	}
	return fmt.Errorf("run %s %w", r.ID, ErrRevised)
}

// Follow refreshes the state, and returns it with the revision that it names. That is r itself
// unless the run has been revised, and after any error.
func (r *Run) Follow(last Version[record.State]) (*Run, Version[record.State], error) {
	cell := r.State()
	cell.accept = nil
	v, err := cell.Refresh(last)
	if err != nil || v.Value.Revision == r.Revision {
		return r, v, err
	}
	named, err := r.Home.readRecord(r.ID, r.revisionPath(v.Value.Revision))
	if err != nil {
		return r, last, err
	}
	named.runFileIsOlder = named.Revision.Life() > r.Revision.Life()
	return named, v, nil
}

// AtJob is Follow for a process of the run's nth job. The error matches fs.ErrNotExist while this
// host sees a state that is older than the job.
func (r *Run) AtJob(n int) (*Run, error) {
	current, v, err := r.Follow(Version[record.State]{})
	if err == nil && v.Value.LastJob < n {
		return r, fmt.Errorf("job %d: %w", n, fs.ErrNotExist)
	}
	return current, err
}

// current returns the present revision of a run, given its run.json. If a file that would tell is
// lost or damaged it returns r, through which no other revision's state can be read.
func (r *Run) current() (*Run, error) {
	var err error
	if r.Revision == "" { // then only a resume that was killed can have left run.json behind
		_, err = r.Home.FS.List(r.Path(revisionsFolder))
	}
	current := r
	if err == nil {
		current, _, err = r.Follow(Version[record.State]{})
	}
	if err != nil && !looksLost(err) && !errors.Is(err, ErrDamaged) {
		return nil, err
	}
	return current, nil
}

// Stage saves a revision of r and makes the cells of its new workers. None of that has any effect
// until the state names the revision.
func (r *Run) Stage(next *Run) error {
	files := r.Home.FS
	next.Protocol = Protocol
	if err := MkdirAll(files, r.Path(revisionsFolder)); err != nil {
		return err
	}
	if r.Revision == "" {
		// Every resume does this before run.json is replaced, so the first link is to what was submitted.
		err := files.Link(r.Path("run.json"), r.revisionPath(""))
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	if err := sys.CreateWith(files, r.revisionPath(next.Revision), next.encode); err != nil {
		return err
	}
	for _, id := range next.Workers() {
		if id.Rank < r.Spec.Group(id.Group).Count || next.hasCellsOnDemand(id.Group) {
			continue
		}
		if err := r.Worker(id).Init(); err != nil {
			return err
		}
	}
	return errors.Join(files.SyncDir(r.Path(revisionsFolder)), files.SyncDir(r.Path()))
}

// Unstage removes a revision that the state can never name.
func (r *Run) Unstage() { _ = r.Home.FS.Remove(r.revisionPath(r.Revision)) }

// UpdateRunFile makes this revision the run's run.json, if Follow has found an older one there.
func (r *Run) UpdateRunFile() error {
	if !r.runFileIsOlder {
		return nil
	}
	files, staged := r.Home.FS, r.Path("."+r.Home.Nonce()+".tmp")
	if err := sys.CreateWith(files, staged, r.encode); err != nil {
		return err
	}
	if err := files.Rename(staged, r.Path("run.json")); err != nil {
		_ = files.Remove(staged)
		return err
	}
	return files.SyncDir(r.Path())
}
