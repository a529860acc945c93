package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"sync"
	"syscall"

	"github.com/zeebo/xxh3"
)

const (
	sumSize = 16
	// ownPrefix starts the names of this package's own files, which no tree includes.
	ownPrefix = ".fedsub-"
)

// partial names the file that a copy grows in. It is the same each time, so that a copy can resume.
func partial(name string) string {
	return path.Join(path.Dir(name), fmt.Sprintf("%s%016x.part", ownPrefix, xxh3.HashString(path.Base(name))))
}

// A disk carries out file requests inside one folder. Both ends have one, so pushing and pulling are
// the same copy with the sides swapped.
type disk struct {
	root *os.Root
	// The near end sets durable, since the far copy may be removed as soon as this one is published.
	durable bool
	// writer sets this one's partial files apart from those of others who copy to the same names.
	writer string
	// The kernel takes writes to a file one at a time anyway, and threads that wait there spin.
	writing sync.Mutex

	mu sync.Mutex
	// held, unless nil, keeps files open for a whole transfer: on a cluster's filesystem each open
	// and close is a round trip and a flush.
	held map[string]*os.File
}

func createDisk(dir string) (*disk, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	return &disk{root: root}, err
}

// nearDisk returns a disk for one transfer. Call release when it is over.
func nearDisk(root *os.Root) *disk {
	return &disk{root: root, durable: true, held: map[string]*os.File{}}
}

func (d *disk) release() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var err error
	for _, f := range d.held {
		err = errors.Join(err, f.Close())
	}
	clear(d.held)
	return err
}

func (d *disk) close() { d.root.Close() }

// do carries out a request. It takes over data.
func (d *disk) do(ctx context.Context, r request, data []byte) (a answer, err error) {
	if r.Packed {
		data, err = unpack(data)
		if err != nil {
			return a, err
		}
	}
	defer recycle(data)
	if r.Offset < 0 || r.Size < 0 {
		return a, errors.New("negative offset or size")
	}
	switch r.Op {
	case opStat:
		a, err = d.stat(ctx, r.Name)
		a.Unpacks = true
	case opSum:
		err = d.use(r.Name, os.O_RDONLY, func(f *os.File) (err error) {
			a.Sum, err = checksum(ctx, f, r.Size)
			return errors.Join(err, a.describe(f))
		})
	case opSums:
		err = d.use(r.Name, os.O_RDONLY, func(f *os.File) (err error) {
			a.data, err = blockSums(ctx, f, r.Offset, r.Size)
			return err
		})
	case opRead:
		err = d.use(r.Name, os.O_RDONLY, func(f *os.File) (err error) {
			a.data, err = readAt(f, r.Offset, min(r.Size, blockSize))
			return err
		})
	case opWrite:
		err = d.use(partial(r.Name+d.writer), os.O_RDWR|os.O_CREATE, func(f *os.File) error {
			d.writing.Lock()
			_, err := f.WriteAt(data, r.Offset)
			d.writing.Unlock()
			if d.durable && r.Offset%span == 0 && r.Offset > 0 { // block by block, it costs more than it saves
				startWriteBack(f, r.Offset-span, span)
			}
			return err
		})
	case opPublish:
		err = d.publish(ctx, r, data)
	case opChmod:
		err = d.root.Chmod(r.Name, mode(r.Exec))
	case opList:
		return d.list(ctx, r.Name, r.Offset)
	case opPrune:
		err = d.prune(r.Name)
	case opExtend:
		err = d.extend(r.Name)
	default:
		err = fmt.Errorf("unknown request %q; use the same fedsub at both ends", r.Op)
	}
	return a, err
}

func mode(exec bool) fs.FileMode {
	if exec {
		return 0o700
	}
	return 0o600
}

// use calls work with a regular file.
func (d *disk) use(name string, flag int, work func(*os.File) error) error {
	if d.held == nil {
		f, err := d.open(name, flag)
		if err != nil {
			return err
		}
		return errors.Join(work(f), f.Close())
	}
	d.mu.Lock()
	key := fmt.Sprint(flag, name)
	f, err := d.held[key], error(nil)
	if f == nil {
		f, err = d.open(name, flag)
		if err == nil {
			d.held[key] = f
		}
	}
	d.mu.Unlock()
	if err != nil {
		return err
	}
	return work(f)
}

func (d *disk) open(name string, flag int) (*os.File, error) {
	flag |= syscall.O_NONBLOCK // or opening a named pipe would hang
	f, err := d.root.OpenFile(name, flag, 0o600)
	if errors.Is(err, fs.ErrNotExist) && flag&os.O_CREATE != 0 {
		err = d.root.MkdirAll(path.Dir(name), 0o700)
		if err == nil {
			f, err = d.root.OpenFile(name, flag, 0o600)
		}
	}
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		f.Close()
		return nil, fmt.Errorf("%s is not a regular file", name)
	}
	return f, nil
}

// stat includes the checksum of a file of one block, which saves a round trip for each.
func (d *disk) stat(ctx context.Context, name string) (a answer, err error) {
	if info, err := d.root.Lstat(partial(name + d.writer)); err == nil {
		a.Partial = info.Size()
	}
	info, err := d.root.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return a, nil
	case err != nil:
		return a, err
	case !info.Mode().IsRegular():
		a.Other = true
		return a, nil
	}
	err = d.use(name, os.O_RDONLY, func(f *os.File) error {
		// The name may have passed to another file by now, so everything comes from the open one.
		if err := a.describe(f); err != nil || a.Size > blockSize {
			return err
		}
		a.Sum, err = checksum(ctx, f, a.Size)
		return err
	})
	return a, err
}

func (a *answer) describe(f *os.File) error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	a.Found, a.Size, a.Exec, a.Inode = true, info.Size(), info.Mode()&0o100 != 0, info.Sys().(*syscall.Stat_t).Ino
	return nil
}

// publish checks what is really in the partial file, since an earlier connection may have left
// anything there, and only then gives it its name.
func (d *disk) publish(ctx context.Context, r request, data []byte) error {
	err := d.use(partial(r.Name+d.writer), os.O_RDWR|os.O_CREATE, func(f *os.File) error {
		if _, err := f.WriteAt(data, 0); err != nil {
			return err
		}
		if err := errors.Join(f.Truncate(r.Size), f.Chmod(mode(r.Exec))); err != nil {
			return err
		}
		sum, err := checksum(ctx, f, r.Size)
		switch {
		case err != nil:
			return err
		case sum != r.Sum:
			return ErrChanged
		case d.durable:
			return f.Sync()
		}
		return nil
	})
	if errors.Is(err, ErrChanged) {
		_ = d.root.Remove(partial(r.Name + d.writer)) // it is known to be wrong, and would only hold space
	}
	err = errors.Join(err, d.release())
	if err != nil {
		return err
	}
	if err := d.root.Rename(partial(r.Name+d.writer), r.Name); err != nil || !d.durable {
		return err
	}
	dir, err := d.root.Open(path.Dir(r.Name))
	if err != nil {
		return err
	}
	defer dir.Close()
	err = dir.Sync()
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil // Some network filesystems cannot sync a folder.
	}
	return err
}

// readAt returns fewer bytes than size only at the end of the file.
func readAt(f *os.File, offset, size int64) ([]byte, error) {
	buffer := newBuffer(size)
	n, err := f.ReadAt(buffer, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return buffer[:n], err
}

func eachBlock(ctx context.Context, f *os.File, offset, size int64, visit func([]byte)) error {
	for end := offset + size; offset < end; offset += blockSize {
		block, err := readAt(f, offset, min(blockSize, end-offset))
		err = errors.Join(err, ctx.Err())
		if err != nil || len(block) == 0 {
			return err
		}
		visit(block)
		recycle(block)
	}
	return nil
}

func checksum(ctx context.Context, f *os.File, size int64) (string, error) {
	hash := xxh3.New()
	err := eachBlock(ctx, f, 0, size, func(block []byte) { _, _ = hash.Write(block) })
	return fmt.Sprintf("%x", hash.Sum128().Bytes()), err
}

func blockSums(ctx context.Context, f *os.File, offset, size int64) (sums []byte, err error) {
	err = eachBlock(ctx, f, offset, size, func(block []byte) {
		sum := xxh3.Hash128(block).Bytes()
		sums = append(sums, sum[:]...)
	})
	return sums, err
}
