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

	"github.com/fedsub/fedsub/internal/store/archive"
	"github.com/fedsub/fedsub/internal/sys"
)

var (
	// ErrConflict means that someone else changed a cell first. Nothing was written.
	ErrConflict = errors.New("changed by another process")
	// ErrDamaged means that a record is not what was written.
	ErrDamaged = errors.New("damaged")

	errNoHead  = errors.New("the file that names its current version is missing")
	errPartial = errors.New("a value that was read in part cannot be written")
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
	// accept, if set, can refuse a value that has been read.
	accept func(*T) error
	// decodePart, if set, decodes only a part of each value that is read.
	decodePart func(data []byte, value *T) error
	// madeOnWrite means that the cell has the zero value for as long as its folder does not exist.
	madeOnWrite bool
}

// foldable is a value that is stored in a shorter form.
type foldable[T any] interface {
	Folded() *T
	Unfold()
}

func encode[T any](value *T) ([]byte, error) {
	if f, folds := any(value).(foldable[T]); folds {
		value = f.Folded()
	}
	return json.Marshal(value)
}

func decode[T any](data []byte, value *T) error {
	err := json.Unmarshal(data, value)
	if f, folds := any(value).(foldable[T]); folds && err == nil {
		f.Unfold()
	}
	return err
}

// Version is a value as it was read from a cell.
type Version[T any] struct {
	Value *T
	head  head
	data  []byte
	names []string // the folder at that time
	// partial means that Value lacks something that data has.
	partial bool
}

// NewCell names the private cell in dir.
func NewCell[T any](s sys.System, dir string) Cell[T] {
	return Cell[T]{sys: s, dir: dir, perm: 0o600}
}

// lay makes the cell's folder and head in a place that nobody else knows yet. The zero head stands
// for the zero value.
func (c Cell[T]) lay(dir string, first head) error {
	mayEnter := (c.perm & 0o444) >> 2 // whoever may read the files
	if err := c.sys.FS.Mkdir(dir, c.perm|mayEnter); err != nil {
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
		_, listErr := c.sys.FS.List(c.dir)
		madeByAnother := listErr == nil || errors.Is(err, fs.ErrExist)
		if madeByAnother {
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
	if err == nil && c.accept != nil {
		if refusal := c.accept(v.Value); refusal != nil {
			return last, refusal
		}
	}
	return v, err
}

// readSettled reads again until the answer cannot be blamed on a write that is under way.
func (c Cell[T]) readSettled(last Version[T]) (Version[T], error) {
	const mostTries, mostTriesAtOneHead = 200, 8
	var err error
	var failedHead head
	triesAtHead := 0
	for try := 0; try < mostTries && triesAtHead < mostTriesAtOneHead; try++ {
		var v Version[T]
		v, err = c.read(last)
		if err == nil {
			return v, nil
		}
		mayPass := sys.MaybeStale(err) || errors.Is(err, ErrDamaged)
		noSuchCell := v.names == nil && errors.Is(err, fs.ErrNotExist)
		if !mayPass || noSuchCell || errors.Is(err, archive.ErrGarbled) {
			break
		}
		// A value vanishes when the next one is committed. Only one that stays away is a problem.
		if v.head != failedHead {
			failedHead = v.head
			triesAtHead = 0
			continue
		}
		_ = c.sys.Clock.Sleep(context.Background(), time.Millisecond<<triesAtHead)
		triesAtHead++
	}
	return last, err
}

func (c Cell[T]) read(last Version[T]) (v Version[T], err error) {
	v.names, err = c.reader().List(c.dir)
	if c.madeOnWrite && errors.Is(err, fs.ErrNotExist) && last.head.n == 0 {
		v.names, err = []string{head{}.name()}, nil
	}
	if err != nil {
		return v, err
	}
	var ok bool
	v.head, ok = newestHead(v.names)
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
	v.data, err = c.reader().ReadFile(path)
	if c.run != "" && errors.Is(err, fs.ErrNotExist) {
		return v, fmt.Errorf("%w; if that lasts, the run is damaged, and %s", err, wayOut(c.run))
	}
	if err != nil {
		return v, err
	}
	if checksum(v.data) != v.head.sum {
		return v, fmt.Errorf("%s is %w: its checksum does not match", path, ErrDamaged)
	}
	v.partial = c.decodePart != nil
	if v.partial {
		err = c.decodePart(v.data, v.Value)
	} else {
		err = decode(v.data, v.Value)
	}
	if err != nil {
		return v, fmt.Errorf("%s is %w: %w", path, ErrDamaged, err)
	}
	return v, nil
}

// Newer reports whether v is a later version than other, which may be the zero Version.
func (v Version[T]) Newer(other Version[T]) bool {
	return other.Value == nil || v.head.n > other.head.n
}

// Copy returns the version with a whole value of its own, as it was committed.
func (v Version[T]) Copy() Version[T] {
	v.Value, v.partial = new(T), false
	_ = decode(v.data, v.Value) // these bytes were decoded or encoded before
	return v
}

// Write commits v.Value, provided that the cell is still at the version that v was read from.
// Writing an unchanged value does nothing. After any error but ErrConflict the outcome is unknown.
func (c Cell[T]) Write(v Version[T]) (Version[T], error) {
	if v.partial {
		return v, errPartial
	}
	data, err := encode(v.Value)
	if err != nil || bytes.Equal(data, v.data) {
		return v, err
	}
	if c.madeOnWrite && v.head.n == 0 {
		if err := c.Init(); err != nil {
			return v, err
		}
	}
	next := head{v.head.n + 1, c.sys.Nonce(), checksum(data)}
	file := filepath.Join(c.dir, next.file())
	if err := c.sys.FS.Create(file, data, c.perm); err != nil {
		return v, err
	}
	if err := c.moveHead(v.head, next); err != nil {
		return v, err
	}
	if err := c.sys.FS.SyncDir(c.dir); err != nil {
		return v, err
	}
	// A rename leaves a file's times as they were. If either of these fails, the next write does it.
	_ = c.sys.FS.Freshen(filepath.Join(c.dir, next.name()))
	_ = c.trim(v.names, next)
	return Version[T]{Value: v.Value, head: next, data: data, names: []string{next.file()}}, nil
}

// moveHead is the commit. If another writer was first, it removes the value that has lost.
func (c Cell[T]) moveHead(from, to head) error {
	err := c.sys.FS.Rename(filepath.Join(c.dir, from.name()), filepath.Join(c.dir, to.name()))
	if err == nil {
		return nil
	}
	// NFS can repeat a request whose answer was lost, and then report that it failed.
	names, listErr := c.sys.FS.List(c.dir)
	if slices.Contains(names, to.name()) {
		return nil
	}
	surelyLost := listErr == nil && sys.MaybeStale(err)
	if !surelyLost {
		return err
	}
	_ = c.sys.FS.Remove(filepath.Join(c.dir, to.file()))
	return ErrConflict
}

// trim removes older values, and losers'. One with a higher number may be about to commit.
func (c Cell[T]) trim(names []string, current head) (err error) {
	for _, name := range names {
		number, _, _ := strings.Cut(name, ".")
		n, notValue := strconv.Atoi(number)
		superseded := notValue == nil && n <= current.n && name != current.file()
		if superseded {
			err = errors.Join(err, c.sys.FS.Remove(filepath.Join(c.dir, name)))
		}
	}
	return err
}

// Trim removes what the last write left behind, for a cell that will have no next.
func (c Cell[T]) Trim() error {
	names, err := c.sys.FS.List(c.dir)
	if current, ok := newestHead(names); ok {
		return c.trim(names, current)
	}
	return err
}

// Update applies change to the current value and commits the result, trying again when another
// process got in first. So change may run several times, and must have no effects of its own.
// If it returns an error, nothing is written.
func (c Cell[T]) Update(change func(*T) error) (Version[T], error) {
	const mostConflicts = 300
	for try := 0; ; try++ {
		v, err := c.Read()
		if err != nil {
			return v, err
		}
		if err := change(v.Value); err != nil {
			return v.Copy(), err
		}
		v, err = c.Write(v)
		if !errors.Is(err, ErrConflict) || try == mostConflicts {
			return v, err
		}
		// Writers that lost together pause for different times, so that they do not collide again.
		jitter := time.Duration(xxh3.HashString(c.sys.Nonce()) % 1000)
		_ = c.sys.Clock.Sleep(context.Background(), time.Duration(try)*jitter*2*time.Microsecond)
	}
}
