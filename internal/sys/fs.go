package sys

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"
)

type osFS struct{}

// openPlain is os.OpenFile without the five system calls that it spends on trying to poll the file.
func openPlain(path string, flags int, perm fs.FileMode) (*os.File, error) {
	fd, err := openDescriptor(path, flags, perm)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

func openDescriptor(path string, flags int, perm fs.FileMode) (int, error) {
	fd, err := uninterrupted(func() (int, error) { return syscall.Open(path, flags|syscall.O_CLOEXEC, uint32(perm.Perm())) })
	if err != nil {
		return 0, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return fd, nil
}

func (osFS) ReadFile(path string) ([]byte, error) {
	f, err := openPlain(path, os.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var data bytes.Buffer
	if info, err := f.Stat(); err == nil {
		data.Grow(int(info.Size()) + bytes.MinRead)
	}
	_, err = data.ReadFrom(f)
	return data.Bytes(), err
}

// ReadAtMost does not wait for a writer, should the file be a pipe.
func (osFS) ReadAtMost(path string, limit int) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, int64(limit)))
}

// List is the call that idle agents repeat. Opening a folder also makes NFS look for changes in it.
func (osFS) List(dir string) ([]string, error) {
	fd, err := openDescriptor(dir, syscall.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = syscall.Close(fd) }()
	var names []string
	var buf [4096]byte
	for {
		n, err := uninterrupted(func() (int, error) { return syscall.ReadDirent(fd, buf[:]) })
		if err != nil {
			return nil, &fs.PathError{Op: "list", Path: dir, Err: err}
		}
		if n <= 0 {
			slices.Sort(names)
			return names, nil
		}
		_, _, names = syscall.ParseDirent(buf[:n], -1, names)
	}
}

func uninterrupted(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, syscall.EINTR) {
			return n, err
		}
	}
}

func (osFS) Create(path string, data []byte, perm fs.FileMode) error {
	f, err := openPlain(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return err
	}
	if perm&0o077 != 0 {
		err = f.Chmod(perm) // shared with other users, whatever the umask
	}
	err = errors.Join(err, writeAndClose(f, data))
	if err != nil {
		_ = os.Remove(path)
	}
	return err
}

func (osFS) Append(path string, data []byte) error {
	f, err := openPlain(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	return writeAndClose(f, data)
}

// writeAndClose checks the close as well: that is where NFS reports a full disk.
func writeAndClose(f *os.File, data []byte) (err error) {
	if len(data) > 0 {
		_, err = f.Write(data)
		if err == nil {
			err = f.Sync()
		}
	}
	if closeErr := f.Close(); err == nil {
		err = closeErr
	}
	return err
}

func (osFS) Touch(path string) (time.Time, error) {
	f, err := openPlain(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return time.Time{}, err
	}
	defer f.Close()
	if _, err := f.Write([]byte{'\n'}); err != nil {
		return time.Time{}, err
	}
	info, err := f.Stat()
	if err != nil {
		return time.Time{}, err
	}
	return info.ModTime(), nil
}

// Freshen names no time. The server then uses its own, and lets anyone who may write the file do so.
func (osFS) Freshen(path string) error {
	if err := unix.Utimes(path, nil); err != nil {
		return &fs.PathError{Op: "freshen", Path: path, Err: err}
	}
	return nil
}

func (osFS) Mkdir(path string, perm fs.FileMode) error {
	if err := os.Mkdir(path, perm); err != nil || perm&0o077 == 0 {
		return err
	}
	return os.Chmod(path, perm)
}

// Rename leaves the decision to the server: os.Rename first looks at the target, perhaps in a cache.
func (osFS) Rename(from, to string) error {
	if _, err := uninterrupted(func() (int, error) { return 0, syscall.Rename(from, to) }); err != nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}

func (osFS) Link(from, to string) error { return os.Link(from, to) }

// Remove has a short way for a file and for a folder of files, which every round removes. All else,
// and every failure, is left to os.RemoveAll.
func (f osFS) Remove(path string) error {
	err := syscall.Unlink(path)
	isFolder := errors.Is(err, syscall.EISDIR)
	// A path such as ".." or "link/" names a folder that os.RemoveAll would not empty.
	namesItself := filepath.IsAbs(path) && filepath.Clean(path) == path
	if isFolder && namesItself {
		err = f.removeFolderOfFiles(path)
	}
	alreadyGone := !isFolder && errors.Is(err, syscall.ENOENT)
	if err == nil || alreadyGone {
		return nil
	}
	return os.RemoveAll(path)
}

func (f osFS) removeFolderOfFiles(dir string) error {
	names, err := f.List(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := syscall.Unlink(dir + "/" + name); err != nil {
			return err
		}
	}
	return syscall.Rmdir(dir)
}

func (osFS) SyncDir(dir string) error {
	f, err := openPlain(dir, os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	// Some network filesystems cannot sync a folder; their server has done it before answering.
	if err := f.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

func (osFS) Free(dir string) int64 {
	var stat syscall.Statfs_t
	if syscall.Statfs(dir, &stat) != nil || stat.Blocks == 0 {
		return math.MaxInt64
	}
	return int64(stat.Bavail) * int64(stat.Bsize) //nolint:unconvert // the type differs by platform
}

// Flock opens the file for writing, which NFS demands, and never removes it. Any failure, such as
// ENOSYS on Lustre without the flock option, means that locks are unsupported and not that one is held.
func (f osFS) Flock(path string, perm fs.FileMode) (func(), bool) {
	if _, err := os.Lstat(path); err != nil {
		_ = f.Create(path, nil, perm)
	}
	lock := flock.New(path, flock.SetFlag(os.O_RDWR))
	ok, err := lock.TryLock()
	return func() { _ = lock.Close() }, ok || err != nil
}

// Full reports an error that more room on the disk, or more quota, would cure.
func Full(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// WorthRereading reports a failed read that the next one may well not meet: a stale cache, or one I/O error.
func WorthRereading(err error) bool { return MaybeStale(err) || errors.Is(err, syscall.EIO) }

// MaybeStale reports an error that a stale cache of a good file can cause.
func MaybeStale(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESTALE)
}

// Transient reports an error of the filesystem rather than of a file's content: trying again may help.
func Transient(err error) bool {
	var errno syscall.Errno
	return MaybeStale(err) || errors.As(err, &errno)
}
