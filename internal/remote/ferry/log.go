package ferry

import (
	"context"
	"os"
	"time"

	"github.com/fedsub/fedsub/internal/remote/transport"
)

// glance is how long anything but an attempt's end waits for the log.
func (p *passage) glance() time.Duration { return max(p.config.Beat(), 5*time.Second) }

// glanceAtLog is followLog for the time between two pulses.
func (p *passage) glanceAtLog(ctx context.Context) {
	if p.started.Load() && p.logging.TryLock() {
		defer p.logging.Unlock()
		ctx, cancel := context.WithTimeout(ctx, p.glance())
		defer cancel()
		p.copyLog(ctx)
	}
}

// followLog brings the attempt's log up to the end of the far one.
func (p *passage) followLog(ctx context.Context) {
	p.logging.Lock()
	defer p.logging.Unlock()
	p.copyLog(ctx)
}

// copyLog goes on from the local file's size, which serves this ferry and the next. It writes at that
// offset, so that a replaced ferry can only repeat what is there.
func (p *passage) copyLog(ctx context.Context) {
	const piece = 1 << 20
	file, err := os.OpenFile(p.run.Log(p.Agent.ID, p.attempt.N), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return
	}
	for offset := info.Size(); offset < maxLog; {
		if offset+piece > p.logPaid {
			if p.pay(0, piece) != nil {
				return
			}
			p.logPaid = max(p.logPaid, offset) + piece
		}
		var data []byte
		err := p.link.do(ctx, func(conn *transport.Conn) (err error) {
			data, err = conn.ReadFrom(ctx, p.far.Log(), offset, piece)
			return err
		})
		if err != nil {
			return
		}
		more := len(data) == piece
		if offset+int64(len(data)) >= maxLog {
			data = append(data, "\nfedsub: the rest of this log is not fetched\n"...)
		}
		if _, err := file.WriteAt(data, offset); err != nil || !more {
			return
		}
		offset += int64(len(data))
	}
}

// logTail returns the end of what followLog has brought home.
func (p *passage) logTail() string {
	file, err := os.Open(p.run.Log(p.Agent.ID, p.attempt.N))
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
