package store

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/fedsub/fedsub/internal/sys"
)

var (
	// ErrConflict means that someone else changed a cell first. Nothing was written.
	ErrConflict = errors.New("changed by another process")
	// ErrDamaged means that a record is not what was written.
	ErrDamaged = errors.New("damaged")

	errNoHead = errors.New("it has no head file")
)

// Cell is a JSON value that any number of hosts may change, one change at a time, with no lock.
//
// Its folder holds the value as N.NONCE.json and one empty file, head.N.NONCE.CHECKSUM, that
// points to it. A writer saves the next value under a new name and then renames the head that it
// read. The server lets only one such rename succeed, and the old name never comes back, so a
// writer that slept for a day fails. No name is ever reused, so no cache can hold a wrong answer
// for one.
type Cell[T any] struct {
	sys  sys.System
	dir  string
	perm fs.FileMode
	// run is the id of the run that the cell belongs to, if any. Errors then name the way out.
	run string
}

// Version is a value as it was read from a cell.
type Version[T any] struct {
	Value *T
	head  head
	data  []byte
	names []string // the folder at that time
}

type head struct {
	n          int
	nonce, sum string
}

func (h head) name() string { return fmt.Sprintf("head.%d.%s.%s", h.n, h.nonce, h.sum) }
func (h head) file() string { return fmt.Sprintf("%d.%s.json", h.n, h.nonce) }

// newest finds the head. A listing that races with the rename may show two, or none.
func newest(names []string) (best head, ok bool) {
	for _, name := range names {
		parts := strings.Split(name, ".")
		if len(parts) != 4 || parts[0] != "head" {
			continue
		}
		if n, err := strconv.Atoi(parts[1]); err == nil && (!ok || n > best.n) {
			best, ok = head{n, parts[2], parts[3]}, true
		}
	}
	return best, ok
}

// parseValueName undoes head.file, but for the checksum.
func parseValueName(name string) (head, bool) {
	parts := strings.Split(name, ".")
	if len(parts) != 3 || parts[2] != "json" {
		return head{}, false
	}
	n, err := strconv.Atoi(parts[0])
	return head{n: n, nonce: parts[1]}, err == nil
}

func checksum(data []byte) string { return strconv.FormatUint(xxh3.Hash(data), 36) }

// NewCell names the private cell in dir.
func NewCell[T any](s sys.System, dir string) Cell[T] {
	return Cell[T]{sys: s, dir: dir, perm: 0o600}
}

// lay makes the cell's folder and head in a place that nobody else knows yet. The zero head stands
// for the zero value.
func (c Cell[T]) lay(dir string, first head) error {
	if err := c.sys.FS.Mkdir(dir, c.perm|c.perm>>2&0o111); err != nil {
		return err
	}
	if err := c.sys.FS.Create(filepath.Join(dir, first.name()), nil, c.perm); err != nil {
		return err
	}
	return c.sys.FS.SyncDir(dir)
}

func (c Cell[T]) stagingFolder() string {
	return filepath.Join(filepath.Dir(c.dir), "."+filepath.Base(c.dir)+"."+c.sys.Nonce()+".tmp")
}

// Init makes the cell, with a zero value, unless it exists.
func (c Cell[T]) Init() error {
	if _, err := c.sys.FS.List(c.dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	staged := c.stagingFolder()
	err := c.lay(staged, head{})
	if err == nil {
		err = c.sys.FS.Rename(staged, c.dir)
	}
	if err != nil {
		_ = c.sys.FS.Remove(staged)
		if _, missing := c.sys.FS.List(c.dir); missing == nil || errors.Is(err, fs.ErrExist) {
			return nil
		}
		return err
	}
	return c.sys.FS.SyncDir(filepath.Dir(c.dir))
}

// Abandoned picks from a folder's names what Init staged for cells that exist by now. Nobody can
// use those any more.
func Abandoned(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		stem, staged := strings.CutSuffix(name, ".tmp")
		cell, hidden := strings.CutPrefix(strings.TrimSuffix(stem, filepath.Ext(stem)), ".")
		return !staged || !hidden || !slices.Contains(names, cell)
	})
}

// Read returns the current version. It may be stale, but it is always one that was committed.
func (c Cell[T]) Read() (Version[T], error) { return c.Refresh(Version[T]{}) }

// Refresh is Read for pollers: if nothing has changed it costs one listing and returns last itself.
func (c Cell[T]) Refresh(last Version[T]) (Version[T], error) {
	v, err := c.readSettled(last)
	if errors.Is(err, errNoHead) && c.restoreHead() {
		v, err = c.readSettled(last)
	}
	if c.run != "" && errors.Is(err, ErrDamaged) {
		err = &DamageError{Run: c.run, Err: err}
	}
	return v, err
}

// readSettled reads again until the answer cannot be blamed on a write that is under way.
func (c Cell[T]) readSettled(last Version[T]) (Version[T], error) {
	var err error
	var failed head
	for try, same := 0, 0; same < 8 && try < 200; try++ {
		var v Version[T]
		v, err = c.read(last)
		if err == nil {
			return v, nil
		}
		if !sys.MaybeStale(err) && !errors.Is(err, ErrDamaged) || v.names == nil && errors.Is(err, fs.ErrNotExist) {
			break
		}
		// A value vanishes when the next one is committed. Only one that stays away is a problem.
		if v.head != failed {
			failed, same = v.head, 0
			continue
		}
		_ = c.sys.Clock.Sleep(context.Background(), time.Millisecond<<same)
		same++
	}
	return last, err
}

func (c Cell[T]) read(last Version[T]) (v Version[T], err error) {
	v.names, err = c.sys.FS.List(c.dir)
	if err != nil {
		return v, err
	}
	var ok bool
	v.head, ok = newest(v.names)
	if !ok {
		return v, fmt.Errorf("%s is %w: %w", c.dir, ErrDamaged, errNoHead)
	}
	if last.Value != nil && v.head == last.head {
		return last, nil
	}
	v.Value = new(T)
	if v.head.n == 0 {
		v.data, err = json.Marshal(v.Value)
		return v, err
	}
	path := filepath.Join(c.dir, v.head.file())
	v.data, err = c.sys.FS.ReadFile(path)
	if c.run != "" && errors.Is(err, fs.ErrNotExist) {
		return v, fmt.Errorf("%w; if that lasts, the run is damaged, and %s", err, wayOut(c.run))
	}
	if err != nil {
		return v, err
	}
	if checksum(v.data) != v.head.sum {
		return v, fmt.Errorf("%s is %w: its checksum does not match", path, ErrDamaged)
	}
	if err := json.Unmarshal(v.data, v.Value); err != nil {
		return v, fmt.Errorf("%s is %w: %w", path, ErrDamaged, err)
	}
	return v, nil
}

// Newer reports whether v is a later version than other, which may be the zero Version.
func (v Version[T]) Newer(other Version[T]) bool {
	return other.Value == nil || v.head.n > other.head.n
}

// Copy returns the version with a value of its own, as it was read.
func (v Version[T]) Copy() Version[T] {
	v.Value = new(T)
	_ = json.Unmarshal(v.data, v.Value) // these bytes were decoded or encoded before
	return v
}

// Write commits v.Value, provided that the cell is still at the version that v was read from.
// Writing an unchanged value does nothing. After any error but ErrConflict the outcome is unknown.
func (c Cell[T]) Write(v Version[T]) (Version[T], error) {
	data, err := json.Marshal(v.Value)
	if err != nil || bytes.Equal(data, v.data) {
		return v, err
	}
	next := head{v.head.n + 1, c.sys.Nonce(), checksum(data)}
	file := filepath.Join(c.dir, next.file())
	if err := c.sys.FS.Create(file, data, c.perm); err != nil {
		return v, err
	}
	if err := c.sys.FS.Rename(filepath.Join(c.dir, v.head.name()), filepath.Join(c.dir, next.name())); err != nil {
		// NFS can repeat a request whose answer was lost, and then report that it failed.
		names, listErr := c.sys.FS.List(c.dir)
		if !slices.Contains(names, next.name()) {
			if listErr != nil || !sys.MaybeStale(err) {
				return v, err
			}
			_ = c.sys.FS.Remove(file)
			return v, ErrConflict
		}
	}
	if err := c.sys.FS.SyncDir(c.dir); err != nil {
		return v, err
	}
	// A rename leaves a file's times as they were. If either of these fails, the next write does it.
	_ = c.sys.FS.Freshen(filepath.Join(c.dir, next.name()))
	_ = c.trim(v.names, next)
	return Version[T]{v.Value, next, data, []string{next.file()}}, nil
}

// trim removes older values, and losers'. One with a higher number may be about to commit.
func (c Cell[T]) trim(names []string, current head) (err error) {
	for _, name := range names {
		number, _, _ := strings.Cut(name, ".")
		if n, notValue := strconv.Atoi(number); notValue == nil && n <= current.n && name != current.file() {
			err = errors.Join(err, c.sys.FS.Remove(filepath.Join(c.dir, name)))
		}
	}
	return err
}

// Trim removes what the last write left behind, for a cell that will have no next.
func (c Cell[T]) Trim() error {
	names, err := c.sys.FS.List(c.dir)
	if current, ok := newest(names); ok {
		return c.trim(names, current)
	}
	return err
}

// Update applies change to the current value and commits the result, trying again when another
// process got in first. So change may run several times, and must have no effects of its own.
// If it returns an error, nothing is written.
func (c Cell[T]) Update(change func(*T) error) (Version[T], error) {
	for try := 0; ; try++ {
		v, err := c.Read()
		if err != nil {
			return v, err
		}
		if err := change(v.Value); err != nil {
			return v.Copy(), err
		}
		v, err = c.Write(v)
		if !errors.Is(err, ErrConflict) || try == 300 {
			return v, err
		}
		jitter := time.Duration(xxh3.HashString(c.sys.Nonce()) % 1000)
		_ = c.sys.Clock.Sleep(context.Background(), time.Duration(try)*jitter*2*time.Microsecond)
	}
}

// Publish creates a file whole, or fails with fs.ErrExist: of several who race, one wins.
// It never creates the folder, so it fails once clean-up has retired that. After an error
// that is sys.MaybeStale the file may be this call's all the same.
func Publish(s sys.System, path string, data []byte) error {
	dir := filepath.Dir(path)
	staged := filepath.Join(dir, "."+s.Nonce()+".tmp")
	if err := s.FS.Create(staged, data, 0o600); err != nil {
		return err
	}
	err := s.FS.Link(staged, path)
	_ = s.FS.Remove(staged)
	if errors.Is(err, fs.ErrExist) {
		// A repeated NFS request reports our own link as someone else's.
		if got, readErr := s.FS.ReadFile(path); readErr != nil {
			err = errors.Join(err, readErr)
		} else if bytes.Equal(got, data) {
			err = nil
		}
	}
	if err != nil {
		return err
	}
	return s.FS.SyncDir(dir)
}
