package ferry

import (
	"context"
	"os"
	"time"

	"github.com/fedsub/fedsub/internal/remote"
)

// followLog appends to the attempt's log what the far one has gained. The local file's size is
// the place to go on from, for this ferry and the next.
func (p *passage) followLog(ctx context.Context) {
	const piece = 1 << 20
	if !p.started.Load() {
		return
	}
	p.logging.Lock()
	defer p.logging.Unlock()
	file, err := os.OpenFile(p.run.Log(p.Agent.ID, p.attempt.N), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, max(p.config.Beat(), 5*time.Second))
	defer cancel()
	for offset := info.Size(); offset < maxLog; {
		if offset+piece > p.logPaid {
			if p.pay(0, piece) != nil {
				return
			}
			p.logPaid = max(p.logPaid, offset) + piece
		}
		var data []byte
		err := p.link.do(ctx, func(conn *remote.Conn) (err error) {
			data, err = conn.ReadFrom(ctx, p.far.Log(), offset, piece)
			return err
		})
		if offset += int64(len(data)); offset >= maxLog {
			data = append(data, "\nfedsub: the rest of this log is not fetched\n"...)
		}
		if _, writeErr := file.Write(data); err != nil || writeErr != nil || len(data) < piece {
			return
		}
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
