package sim

import (
	"io/fs"
	"math"
	"slices"
	"syscall"
	"time"
)

// mount is the disk as one process sees it: slow, cached by its host, and at times failing.
type mount struct{ p *process }

type cachedList struct {
	names []string
	until time.Duration
}

func (m mount) fault(op, path string, errno syscall.Errno) error {
	m.p.troubled = true
	m.p.w.logf("FAULT %s: %s %s: %v", m.p, op, path, errno)
	return refuse(op, path, errno)
}

func (m mount) flaky(op, path string) error {
	w := m.p.w
	for w.now < w.weather.hungUntil {
		m.p.troubled = true
		m.p.pause(w.weather.hungUntil - w.now + w.between(0, time.Second))
	}
	if w.now < w.weather.staleUntil && w.chance(w.weather.staleness) {
		return m.fault(op, path, syscall.ESTALE)
	}
	return nil
}

// lookUp comes before a read. A name that was once missed stays missing for a while.
func (m mount) lookUp(path string) error {
	p, w := m.p, m.p.w
	p.alive()
	if w.chance(0.25) {
		p.pause(w.between(0, w.weather.latency))
	}
	if w.weather.badReadsLeft > 0 && w.chance(w.weather.badReads) {
		w.weather.badReadsLeft--
		return m.fault("read", path, syscall.EIO)
	}
	if err := m.flaky("open", path); err != nil || w.weather.missFor == 0 {
		return err
	}
	if p.host.missing[path] > w.now {
		w.logf("%s: %s is still taken for missing", p, path)
		return refuse("open", path, syscall.ENOENT)
	}
	if w.disk.entries[path] == nil {
		p.host.missing[path] = w.now + w.weather.missFor
	}
	return nil
}

// change sends one change to the server. A host sees its own changes at once.
func (m mount) change(op, path string, needsRoom bool, do func() error) error {
	p, w := m.p, m.p.w
	p.brink(1)
	if err := m.flaky(op, path); err != nil {
		return err
	}
	if needsRoom && w.now < w.weather.fullUntil {
		return m.fault(op, path, syscall.ENOSPC)
	}
	dir, _ := split(path)
	delete(p.host.missing, path)
	delete(p.host.listed, dir)
	err := do()
	w.note(p, op, path, err)
	return err
}

// repeated answers a change as NFS does when the first answer was lost and it asked again.
func (m mount) repeated(err error, op, path string, errno syscall.Errno) error {
	if w := m.p.w; err == nil && w.chance(w.weather.repeats) {
		return m.fault("repeated "+op, path, errno)
	}
	return err
}

func (m mount) ReadFile(path string) ([]byte, error) {
	if err := m.lookUp(path); err != nil {
		return nil, err
	}
	return m.p.w.disk.ReadFile(path)
}

func (m mount) ReadAtMost(path string, limit int) ([]byte, error) {
	data, err := m.ReadFile(path)
	return data[:min(len(data), limit)], err
}

func (m mount) List(dir string) ([]string, error) {
	w, h := m.p.w, m.p.host
	if err := m.lookUp(dir); err != nil {
		return nil, err
	}
	if w.weather.lag > 0 {
		if cached := h.listed[dir]; cached.until > w.now {
			return slices.Clone(cached.names), nil
		}
		if e := w.disk.entries[dir]; e != nil {
			h.listed[dir] = cachedList{e.names, w.now + w.weather.lag}
		}
	}
	return w.disk.List(dir)
}

func (m mount) Create(path string, data []byte, perm fs.FileMode) error {
	w := m.p.w
	err := m.change("create", path, len(data) > 0, func() error { return w.disk.Create(path, data[:len(data)/2], perm) })
	if err == nil && len(data) > 0 {
		file := w.disk.entries[path]
		m.p.brink(1)
		file.data = data
		w.mix(string(data))
	}
	return err
}

func (m mount) Append(path string, data []byte) error {
	for _, half := range [][]byte{data[:len(data)/2], data[len(data)/2:]} {
		if err := m.change("append", path, true, func() error { return m.p.w.disk.Append(path, half) }); err != nil {
			return err
		}
	}
	return nil
}

func (m mount) Touch(path string) (stamp time.Time, err error) {
	w := m.p.w
	err = m.change("touch", path, w.weather.quota || w.disk.entries[path] == nil, func() (err error) {
		stamp, err = w.disk.Touch(path)
		return err
	})
	return stamp.Truncate(w.weather.stamps), err
}

func (m mount) Mkdir(path string, perm fs.FileMode) error {
	return m.change("mkdir", path, true, func() error { return m.p.w.disk.Mkdir(path, perm) })
}

func (m mount) Rename(from, to string) error {
	err := m.change("rename", to, false, func() error { return m.p.w.disk.Rename(from, to) })
	return m.repeated(err, "rename", from, syscall.ENOENT)
}

func (m mount) Link(from, to string) error {
	if err := m.lookUp(from); err != nil {
		return err
	}
	err := m.change("link", to, m.p.w.weather.quota, func() error { return m.p.w.disk.Link(from, to) })
	return m.repeated(err, "link", to, syscall.EEXIST)
}

// Remove empties a folder one name at a time, and fails if a new one appears meanwhile.
func (m mount) Remove(path string) error {
	d := m.p.w.disk
	if e := d.entries[path]; e != nil {
		for _, name := range e.names {
			if err := m.Remove(path + "/" + name); err != nil {
				return err
			}
		}
	}
	return m.change("remove", path, false, func() error {
		if e := d.entries[path]; e != nil && len(e.names) > 0 {
			return refuse("remove", path, syscall.ENOTEMPTY)
		}
		return d.Remove(path)
	})
}

func (m mount) SyncDir(dir string) error {
	if err := m.lookUp(dir); err != nil {
		return err
	}
	return m.p.w.disk.SyncDir(dir)
}

func (m mount) Free(string) int64 {
	if w := m.p.w; w.now < w.weather.fullUntil && !w.weather.quota {
		return 0
	}
	return math.MaxInt64
}

func (m mount) Flock(path string, _ fs.FileMode) (func(), bool) {
	p, w := m.p, m.p.w
	p.alive()
	switch w.weather.flock {
	case flockAbsent:
		return func() {}, true
	case flockLocal:
		path = p.host.name + ":" + path
	}
	if holder := w.flocks[path]; holder != nil && !holder.dead {
		return func() {}, false
	}
	w.flocks[path] = p
	return func() {
		p.brink(1)
		delete(w.flocks, path)
	}, true
}
