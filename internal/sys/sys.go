// Package sys is the edge between fedsub and the machine it runs on: files, time, chance and
// processes. Everything that decides is given a System, so that a simulation can supply its own.
package sys

import (
	"context"
	"crypto/rand"
	"io/fs"
	"strings"
	"time"
)

// System is what one process can do.
type System struct {
	FS    FS
	Clock Clock
	// Nonce returns ten lower-case letters and digits that no call anywhere has returned before.
	Nonce func() string
	// Self is this process.
	Self Process
	// Gone reports that a process has surely ended. It says false of processes on other hosts.
	Gone func(Process) bool
}

// FS is the part of a shared filesystem that fedsub relies on. Changes are decided by the server.
// Reads may be stale: a name that exists can be reported missing for a while.
type FS interface {
	ReadFile(path string) ([]byte, error)
	// ReadAtMost reads no more than the first limit bytes. It is for files that a user's command writes.
	ReadAtMost(path string, limit int) ([]byte, error)
	// List returns the sorted names in a folder.
	List(dir string) ([]string, error)
	// Create writes and syncs a file that must not exist yet. Others may see it half written.
	Create(path string, data []byte, perm fs.FileMode) error
	// Append adds to a file that only this host writes, creating it if need be, and syncs it.
	Append(path string, data []byte) error
	// Touch writes to a file that only this host writes, and returns the time that the
	// filesystem gave that write.
	Touch(path string) (time.Time, error)
	// Freshen sets the times of a file or folder to the present, so that a purge by age passes it
	// over. It never creates one.
	Freshen(path string) error
	// Mkdir makes one folder with exactly these permissions. It never makes the parent.
	Mkdir(path string, perm fs.FileMode) error
	// Rename fails with fs.ErrNotExist for all but one of several callers with the same source.
	// It fails with fs.ErrExist if the target is a folder that is not empty.
	Rename(from, to string) error
	// Link fails with fs.ErrExist if the target exists.
	Link(from, to string) error
	// Remove deletes a file or a whole folder. A missing one is no error.
	Remove(path string) error
	// SyncDir makes a folder's entries durable.
	SyncDir(dir string) error
	// Free is the room left on a folder's filesystem, in bytes. It does not know of quotas.
	Free(dir string) int64
	// Flock tries an advisory lock that may exclude no more than this host. Where there are no
	// such locks it succeeds. unlock is never nil.
	Flock(path string, perm fs.FileMode) (unlock func(), ok bool)
}

// Clock tells the time and schedules work. Code that a simulation drives starts goroutines only
// with Go, blocks only in Sleep and in calls to its seams, and holds no mutex across either.
type Clock interface {
	Now() time.Time
	// Sleep returns early, with the context's cause, if the context ends.
	Sleep(ctx context.Context, d time.Duration) error
	// Go runs f beside the caller, and returns a function that waits for it.
	Go(f func()) (wait func())
}

// Real returns this machine.
func Real() System {
	return System{FS: osFS{}, Clock: wallClock{}, Nonce: nonce, Self: self(), Gone: gone}
}

func nonce() string { return strings.ToLower(rand.Text()[:10]) }

type wallClock struct{}

func (wallClock) Now() time.Time { return time.Now() }

func (wallClock) Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-timer.C:
	}
	return context.Cause(ctx)
}

func (wallClock) Go(f func()) func() {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	return func() { <-done }
}

// Backoff is the pause before the next look at a file, after idle time without news: a tenth of
// that time while it is short, so that polling adds little latency, then two seconds, and after
// a minute four.
func Backoff(idle, least time.Duration) time.Duration {
	seconds := idle.Seconds()
	growing := seconds/10 + seconds*seconds/8
	ceiling := min(max(seconds/15, 2), 4)
	pause := time.Duration(min(growing, ceiling) * float64(time.Second))
	return max(pause, least)
}
