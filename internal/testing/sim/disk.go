package sim

import (
	"io/fs"
	"math"
	"slices"
	"strings"
	"syscall"
	"time"
)

// disk is the file server. As a sys.FS it is the truth: never stale, never failing, taking no time.
type disk struct {
	clock   *scheduler
	entries map[string]*entry
	// changed means that a name has been moved, linked or removed since the last check.
	changed bool
}

// entry is a folder, or a file under one or more names.
type entry struct {
	folder bool
	names  []string // sorted, and replaced rather than changed
	data   []byte
	by     *process
	made   time.Duration
}

func newDisk(clock *scheduler) *disk {
	return &disk{clock: clock, entries: map[string]*entry{"": {folder: true}}}
}

func split(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	return path[:i], path[i+1:]
}

func refuse(op, path string, errno syscall.Errno) error {
	return &fs.PathError{Op: op, Path: path, Err: errno}
}

func (d *disk) add(op, path string, e *entry) error {
	dir, name := split(path)
	parent := d.entries[dir]
	if parent == nil {
		return refuse(op, path, syscall.ENOENT)
	}
	i, found := slices.BinarySearch(parent.names, name)
	if found {
		return refuse(op, path, syscall.EEXIST)
	}
	parent.names, d.entries[path] = slices.Concat(parent.names[:i], []string{name}, parent.names[i:]), e
	return nil
}

func (d *disk) fresh() *entry {
	e := &entry{made: d.clock.now}
	if t := d.clock.current; t != nil {
		e.by = t.process
	}
	return e
}

// walk visits a path and all that is under it, in order.
func (d *disk) walk(path string, visit func(string, *entry)) {
	if e := d.entries[path]; e != nil {
		visit(path, e)
		for _, name := range e.names {
			d.walk(path+"/"+name, visit)
		}
	}
}

func (d *disk) ReadFile(path string) ([]byte, error) {
	if e := d.entries[path]; e != nil {
		return e.data, nil
	}
	return nil, refuse("open", path, syscall.ENOENT)
}

func (d *disk) ReadAtMost(path string, limit int) ([]byte, error) {
	data, err := d.ReadFile(path)
	return data[:min(len(data), limit)], err
}

func (d *disk) List(dir string) ([]string, error) {
	if e := d.entries[dir]; e != nil {
		return slices.Clone(e.names), nil
	}
	return nil, refuse("open", dir, syscall.ENOENT)
}

func (d *disk) Create(path string, data []byte, _ fs.FileMode) error {
	e := d.fresh()
	e.data = data
	return d.add("create", path, e)
}

func (d *disk) Append(path string, data []byte) error {
	if e := d.entries[path]; e != nil {
		e.data = append(e.data, data...)
		return nil
	}
	return d.Create(path, slices.Clone(data), 0)
}

func (d *disk) Touch(path string) (time.Time, error) {
	return epoch.Add(d.clock.now), d.Append(path, nil)
}

func (d *disk) Mkdir(path string, _ fs.FileMode) error {
	e := d.fresh()
	e.folder = true
	return d.add("mkdir", path, e)
}

func (d *disk) Rename(from, to string) error {
	dir, _ := split(to)
	e, target := d.entries[from], d.entries[to]
	switch {
	case e == nil || d.entries[dir] == nil:
		return refuse("rename", from, syscall.ENOENT)
	case target != nil && len(target.names) > 0:
		return refuse("rename", to, syscall.ENOTEMPTY)
	}
	_ = d.Remove(to)
	d.walk(from, func(path string, under *entry) {
		if under != e {
			d.entries[to+path[len(from):]] = under
		}
	})
	_ = d.Remove(from)
	return d.add("rename", to, e)
}

func (d *disk) Link(from, to string) error {
	if e := d.entries[from]; e != nil {
		d.changed = true
		return d.add("link", to, e)
	}
	return refuse("link", from, syscall.ENOENT)
}

func (d *disk) Remove(path string) error {
	if d.entries[path] == nil {
		return nil
	}
	d.walk(path, func(path string, _ *entry) { delete(d.entries, path) })
	dir, name := split(path)
	parent := d.entries[dir]
	i, _ := slices.BinarySearch(parent.names, name)
	parent.names, d.changed = slices.Concat(parent.names[:i], parent.names[i+1:]), true
	return nil
}

func (d *disk) SyncDir(dir string) error {
	if d.entries[dir] == nil {
		return refuse("open", dir, syscall.ENOENT)
	}
	return nil
}

func (d *disk) Free(string) int64 { return math.MaxInt64 }

func (d *disk) Flock(string, fs.FileMode) (func(), bool) { return func() {}, true }
