package sshlink

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/transport"
)

// Of a log that is longer than its head, only the tail is fetched besides.
const (
	logHeadSize  = 256 << 20
	logTailSize  = 4 << 20
	logCutNotice = "\nfedsub: this log is too long to follow; its end is fetched when the command has ended\n"
)

// logTimeout is how long anything but an attempt's end waits for the log.
func (e *attemptExecutor) logTimeout() time.Duration { return max(e.config.Beat(), 5*time.Second) }

// copyLogIfFree copies the log between two pulses, so it waits neither long nor for another copy.
func (e *attemptExecutor) copyLogIfFree(ctx context.Context) {
	if !e.started.Load() || !e.copyingLog.TryLock() {
		return
	}
	defer e.copyingLog.Unlock()
	ctx, cancel := context.WithTimeout(ctx, e.logTimeout())
	defer cancel()
	e.copyLog(ctx, e.ferry.TryReserve)
}

// copyWholeLog brings the attempt's log up to the end of the far one.
func (e *attemptExecutor) copyWholeLog(ctx context.Context) {
	e.copyingLog.Lock()
	defer e.copyingLog.Unlock()
	reserve := func(traffic ferry.Traffic) error { return e.ferry.Reserve(ctx, traffic) }
	// A failure to fetch the log changes nothing of how the attempt ends.
	_ = e.whileMoving(ctx, "uploading its log", new(transport.Meter), func(ctx context.Context) error {
		e.copyLog(ctx, reserve)
		return e.copyLogEnd(ctx)
	})
}

// copyLogEnd puts the tail of a long log after its head, in the place of any earlier tail.
func (e *attemptExecutor) copyLogEnd(ctx context.Context) error {
	const tailAt = logHeadSize + int64(len(logCutNotice))
	file, err := os.OpenFile(e.run.Log(e.worker, e.attempt.N), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Size() < tailAt {
		return err
	}
	return e.connection.do(ctx, func(conn *transport.Conn) error {
		size, err := conn.Size(ctx, e.far.Log())
		if err != nil || size <= max(e.logEnd, logHeadSize) {
			return err
		}
		if err := e.ferry.Reserve(ctx, ferry.Traffic{Received: logTailSize}); err != nil {
			return err
		}
		from := max(size-logTailSize, logHeadSize)
		tail, err := conn.ReadFrom(ctx, e.far.Log(), from, logTailSize)
		if err != nil {
			return err
		}
		e.logEnd = size
		_, err = file.WriteAt(append(fmt.Appendf(nil, "fedsub: %d bytes are left out here\n", from-logHeadSize), tail...), tailAt)
		return err
	})
}

// copyLog goes on from the local file's size, so a new ferry needs no other record of how far the
// last one came. It writes at that offset, so that a replaced ferry can only repeat what is there.
func (e *attemptExecutor) copyLog(ctx context.Context, reserve func(ferry.Traffic) error) {
	const pieceSize = 1 << 20
	file, err := os.OpenFile(e.run.Log(e.worker, e.attempt.N), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return
	}
	for offset := info.Size(); offset < logHeadSize; {
		if offset+pieceSize > e.logReserved {
			if reserve(ferry.Traffic{Received: pieceSize}) != nil {
				return
			}
			e.logReserved = max(e.logReserved, offset) + pieceSize
		}
		var piece []byte
		err := e.connection.do(ctx, func(conn *transport.Conn) (err error) {
			piece, err = conn.ReadFrom(ctx, e.far.Log(), offset, pieceSize)
			return err
		})
		if err != nil {
			return
		}
		isLast := len(piece) < pieceSize
		if offset+int64(len(piece)) >= logHeadSize {
			piece = append(piece[:logHeadSize-offset], logCutNotice...)
		}
		_, err = file.WriteAt(piece, offset)
		if err != nil || isLast {
			return
		}
		offset += int64(len(piece))
	}
}

// logTail returns the end of the log as it has been copied, or nothing if that cannot be read.
func (e *attemptExecutor) logTail() string {
	file, err := os.Open(e.run.Log(e.worker, e.attempt.N))
	if err != nil {
		return ""
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return ""
	}
	tail := make([]byte, min(info.Size(), 8<<10))
	n, _ := file.ReadAt(tail, info.Size()-int64(len(tail)))
	return string(tail[:n])
}
