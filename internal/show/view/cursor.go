package view

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/show/tty"
)

// partialLineInterval is how often a line that is still being written, such as a progress bar, is shown.
const partialLineInterval = 5 * time.Second

// cursor turns a growing file into lines, each as a terminal would leave it: what a carriage
// return has overwritten is gone. Its memory is bounded, however long a line is.
type cursor struct {
	path, prefix string
	widest       int // bytes; the rest of a line is only counted
	offset       int64
	closed       bool

	line     []byte
	dropped  int
	returned bool // the next text replaces the line
	// shown is the unfinished line as it was last printed, and since is when, or when it began.
	shown string
	since time.Time
}

// advance prints what has been added. After a final call the cursor is closed.
func (c *cursor) advance(ctx context.Context, out io.Writer, now time.Time, final bool) (moved bool, err error) {
	c.closed = final
	f, size, err := openLog(c.path)
	if err != nil {
		return false, err
	}
	defer f.Close()
	if size < c.offset { // it was written anew
		c.offset = 0
	}
	buffer := make([]byte, min(size-c.offset, 64<<10))
	for c.offset < size && ctx.Err() == nil {
		n, err := f.ReadAt(buffer, c.offset)
		if n == 0 && errors.Is(err, io.EOF) {
			break
		} else if n == 0 {
			return moved, err
		}
		c.offset, moved = c.offset+int64(n), true
		if err := c.feed(out, buffer[:n]); err != nil {
			return moved, err
		}
	}
	partialLineDue := !c.since.IsZero() && now.Sub(c.since) >= partialLineInterval
	switch {
	case ctx.Err() != nil:
		return moved, context.Cause(ctx)
	case len(c.line) == 0:
	case final || partialLineDue:
		c.since = now
		return moved, c.print(out)
	case c.since.IsZero():
		c.since = now
	}
	return moved, nil
}

func (c *cursor) feed(out io.Writer, data []byte) error {
	for len(data) > 0 {
		end := bytes.IndexAny(data, "\r\n")
		if end < 0 {
			end = len(data)
		}
		if end > 0 && c.returned {
			c.line, c.dropped, c.returned = c.line[:0], 0, false
		}
		kept := min(end, c.widest-len(c.line))
		c.line, c.dropped = append(c.line, data[:kept]...), c.dropped+end-kept
		if end == len(data) {
			break
		}
		c.returned = data[end] == '\r'
		if !c.returned {
			if err := c.print(out); err != nil {
				return err
			}
			c.line, c.dropped, c.shown, c.since = c.line[:0], 0, "", time.Time{}
		}
		data = data[end+1:]
	}
	return nil
}

func (c *cursor) print(out io.Writer) error {
	text := tty.CleanLine(string(c.line))
	if c.dropped > 0 {
		text = fmt.Sprintf("%s... [%d more bytes]", strings.TrimSuffix(text, "\ufffd"), c.dropped)
	}
	if text == c.shown && text != "" {
		return nil
	}
	c.shown = text
	_, err := io.WriteString(out, c.prefix+text+"\n")
	return err
}

// rewind puts the cursor before the file's last n lines, and returns how many there were.
func (c *cursor) rewind(n int) (lines int) {
	f, size, err := openLog(c.path)
	if err != nil {
		return 0
	}
	defer f.Close()
	if n == 0 || size == 0 {
		c.offset = size
		return 0
	}
	buffer := make([]byte, 64<<10)
	for end := size - 1; end > 0; { // the last byte belongs to the last line, whatever it is
		start := max(end-int64(len(buffer)), 0)
		read, _ := f.ReadAt(buffer[:end-start], start)
		for at := bytes.LastIndexByte(buffer[:read], '\n'); at >= 0; at = bytes.LastIndexByte(buffer[:at], '\n') {
			lines++
			if lines == n {
				c.offset = start + int64(at) + 1
				return lines
			}
		}
		end = start
	}
	return lines + 1
}
