package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/fedsub/fedsub/internal/sys"
)

// ErrRecordLost is the damage of a run that has had jobs and has no record.
var ErrRecordLost = errors.New("it has lost its run.json")

// DamageError says that one of a run's own records is damaged, and what the user can do.
type DamageError struct {
	Run string
	// Err says which record, and matches ErrDamaged.
	Err error
}

func (e *DamageError) Error() string { return fmt.Sprintf("%v; %s", e.Err, wayOut(e.Run)) }

func (e *DamageError) Unwrap() error { return e.Err }

func wayOut(run string) string {
	return fmt.Sprintf("`fedsub cancel %s` stops its jobs and says how to go on, and `fedsub gc --all %[1]s` removes it", run)
}

// RunOrDamage is Run, but tells a record that is lost from one that is yet to be written: a run
// gets no job until it has its record.
func (h *Home) RunOrDamage(id string) (*Run, error) {
	r, err := h.Run(id)
	if errors.Is(err, syscall.ENOTDIR) {
		return nil, fmt.Errorf("%w: %w", fs.ErrNotExist, err) // a stray file among the runs
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return r, err
	}
	jobs, listErr := h.FS.List(h.Path("runs", id, "jobs"))
	if listErr != nil && !isAbsent(listErr) {
		return nil, listErr
	}
	packed, listErr := hasPack(h.FS, h.Path("runs", id))
	if listErr != nil {
		return nil, listErr
	}
	if len(jobs) == 0 && !packed {
		return nil, err
	}
	if err := dropCachedNames(h.System, h.Path("runs", id)); err != nil {
		return nil, err
	}
	r, err = h.Run(id)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, &DamageError{Run: id, Err: fmt.Errorf("%s is %w: %w", h.Path("runs", id), ErrDamaged, ErrRecordLost)}
	}
	return r, err
}

// isAbsent reports that a path does not exist, or has a file where a folder should be.
func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// dropCachedNames makes this host ask the server about a folder again. A host that changes a
// folder forgets what it had cached of it.
func dropCachedNames(s sys.System, dir string) error {
	probe := filepath.Join(dir, "."+s.Nonce()+".tmp")
	if err := s.FS.Create(probe, nil, 0o600); err != nil {
		return err
	}
	return s.FS.Remove(probe)
}

// Inspect is Read for a cell that must exist. Where Read reports a missing file, which a stale
// cache can cause, Inspect asks the server again, and then reports damage.
func (c Cell[T]) Inspect() (Version[T], error) {
	v, err := c.Read()
	if !looksLost(err) {
		return v, err
	}
	// The cell's own folder may be what is missing, and so may the one above it.
	dir := c.dir
	probeErr := dropCachedNames(c.sys, dir)
	for climbed := 0; isAbsent(probeErr) && climbed < 2; climbed++ {
		dir = filepath.Dir(dir)
		probeErr = dropCachedNames(c.sys, dir)
	}
	if probeErr != nil {
		return v, err
	}
	v, err = c.Read()
	if looksLost(err) {
		err = fmt.Errorf("%s is %w: its value is missing", c.dir, ErrDamaged)
	}
	return v, err
}

func looksLost(err error) bool { return isAbsent(err) || errors.Is(err, syscall.EISDIR) }

// restoreHead gives a cell back its head, where the folder leaves no doubt about it, and reports
// whether the cell is worth reading again.
//
// A value is removed only once a later one has committed. So a lone value is the current one, or
// a successor to it whose writer was killed before its rename; committing that now is as if the
// rename had been slow. The head is made as a link to the value, which fails if the value has
// been removed since the listing, so a process that slept here brings back no old head.
func (c Cell[T]) restoreHead() bool {
	names, err := c.sys.FS.List(c.dir)
	if _, restored := newestHead(names); restored {
		return true
	}
	if err != nil || len(names) != 1 {
		return false
	}
	lone, isValue := parseValueName(names[0])
	if !isValue {
		return false
	}
	value := filepath.Join(c.dir, lone.file())
	data, err := c.sys.FS.ReadFile(value)
	if err != nil {
		return sys.MaybeStale(err) // another process may have restored the head and written
	}
	if json.Unmarshal(data, new(T)) != nil {
		return false
	}
	lone.sum = checksum(data)
	restored := filepath.Join(c.dir, lone.name())
	if c.sys.FS.Link(value, restored) != nil {
		return true // another process may have been first
	}
	// Another process may have restored it and written, and have yet to remove this value.
	names, _ = c.sys.FS.List(c.dir)
	if current, ok := newestHead(names); ok && current.n > lone.n {
		_ = c.sys.FS.Remove(restored)
	}
	return true
}

// Replace puts a value into a damaged cell, as a later version than any that a process may have
// read from it. If another process gets in first, the error is ErrConflict.
func (c Cell[T]) Replace(value *T) error {
	names, err := c.sys.FS.List(c.dir)
	if err != nil && !isAbsent(err) {
		return err
	}
	if current, ok := newestHead(names); ok {
		_, err := c.Write(Version[T]{Value: value, head: current, names: names})
		return err
	}
	remains := names
	if errors.Is(err, syscall.ENOTDIR) {
		remains = []string{""} // a file stands where the cell's folder should be
	}
	for _, name := range remains {
		if err := c.sys.FS.Remove(filepath.Join(c.dir, name)); err != nil {
			return err
		}
	}
	return c.rebuild(value)
}

// rebuild makes the cell anew where its folder is empty or missing. A rename fails on a folder
// that is not empty, so of several processes one succeeds.
func (c Cell[T]) rebuild(value *T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	// The folder above may have been purged too. Those above that would mean a deleted run or home.
	if err := c.sys.FS.Mkdir(filepath.Dir(c.dir), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// The number of the last version is lost. No cell changes as often as this count rises.
	first := head{n: int(c.sys.Clock.Now().UnixMilli()), nonce: c.sys.Nonce(), sum: checksum(data)}
	staged := c.stagingFolder()
	defer func() { _ = c.sys.FS.Remove(staged) }()
	if err := c.lay(staged, first); err != nil {
		return err
	}
	if err := c.sys.FS.Create(filepath.Join(staged, first.file()), data, c.perm); err != nil {
		return err
	}
	if err := c.sys.FS.SyncDir(staged); err != nil {
		return err
	}
	err = c.sys.FS.Rename(staged, c.dir)
	if errors.Is(err, fs.ErrExist) {
		return ErrConflict
	}
	if err != nil {
		return err
	}
	return c.sys.FS.SyncDir(filepath.Dir(c.dir))
}

// Reset replaces a damaged value with the zero value. It suits cells that hold only hints.
func (c Cell[T]) Reset() error {
	err := c.Replace(new(T))
	if errors.Is(err, ErrConflict) {
		return nil // another process has seen to it
	}
	return err
}

// MendHint resets the cell in dir if it is damaged, whatever it holds, and reports whether it did.
// The value must be one that can be found again, such as a listing or a lock's holder. shared is
// as for NewLock.
func MendHint(s sys.System, dir string, shared bool) (bool, error) {
	cell := NewCell[struct{}](s, dir)
	if shared {
		cell.perm = sharedPerm
	}
	_, err := cell.Inspect()
	if !errors.Is(err, ErrDamaged) {
		return false, err
	}
	return true, cell.Reset()
}
