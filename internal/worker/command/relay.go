package command

import (
	"errors"
	"os"
	"sync"
	"syscall"
)

// relay carries a command's output through a pipe into its log. Given the file itself, the command
// would empty it with as little as `echo failed >/dev/stderr`.
type relay struct {
	pipe syscall.RawConn
	mu   sync.Mutex
	log  *os.File
	mask *Masker
	data [32 << 10]byte
}

// startRelay returns the end that the command writes to. The relay lives until all copies of that are closed.
func startRelay(path string, mask *Masker) (*relay, *os.File, error) {
	log, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	if err != nil {
		return nil, nil, err
	}
	out, in, err := os.Pipe()
	if err != nil {
		return nil, nil, errors.Join(err, log.Close())
	}
	r := &relay{log: log, mask: mask}
	r.pipe, _ = out.SyscallConn() // it fails only for a nil file
	go func() {
		_ = r.pipe.Read(func(fd uintptr) (over bool) {
			for more := true; more; {
				more, over = r.move(fd)
			}
			return over
		})
		r.writeRest()
		_, _ = out.Close(), log.Close()
	}()
	return r, in, nil
}

// move copies one piece, without waiting for it. What a full disk has no room for is dropped.
func (r *relay) move(fd uintptr) (more, over bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n, err := syscall.Read(int(fd), r.data[:])
	if n > 0 {
		_, _ = r.log.Write(r.mask.Next(r.data[:n]))
	}
	more = n > 0 || errors.Is(err, syscall.EINTR)
	return more, !more && !errors.Is(err, syscall.EAGAIN)
}

// finish is flush for a command that has ended. It adds what was held back as the possible start of a secret.
func (r *relay) finish() {
	if r != nil {
		r.flush()
		r.writeRest()
	}
}

func (r *relay) writeRest() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if rest := r.mask.Rest(); len(rest) > 0 {
		_, _ = r.log.Write(rest)
	}
}

// flush returns once the log has all that was written before the call.
func (r *relay) flush() {
	const largestPipe = 1 << 20
	if r == nil {
		return
	}
	// An error means that the relay has ended, and so is through.
	_ = r.pipe.Control(func(fd uintptr) {
		for range largestPipe / len(r.data) {
			if more, _ := r.move(fd); !more {
				return
			}
		}
	})
}
