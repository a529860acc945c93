package tty

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
)

// Screen keeps a frame at the bottom of a terminal. It uses neither the alternate screen nor a
// hidden cursor, so a process that is killed leaves nothing to restore.
type Screen struct {
	out io.Writer

	mu    sync.Mutex
	frame []Line
	style Style // as it was when the frame was drawn
}

// NewScreen draws on a terminal whose Style is Live.
func NewScreen(out io.Writer) *Screen { return &Screen{out: out} }

// Draw replaces the frame. Lines that do not fit are cut.
func (s *Screen) Draw(frame []Line) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draw(nil, frame)
}

// Write puts whole lines above the frame, where they stay.
func (s *Screen) Write(text []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draw(text, s.frame)
	return len(text), nil
}

func (s *Screen) draw(above []byte, frame []Line) {
	style := Detect(s.out)
	if !style.Live { // sent to the background: the shell has written since, so the frame is lost
		s.frame = nil
		_, _ = s.out.Write(above)
		return
	}
	frame = slices.Clone(frame[:min(len(frame), max(style.Height-1, 1))])
	for i := range frame {
		frame[i] = style.Cut(frame[i], style.Width-1) // terminals disagree on what a full line does
	}
	if above == nil && style == s.style && slices.EqualFunc(frame, s.frame, slices.Equal) {
		return
	}
	var b strings.Builder
	b.WriteString("\r")
	if rows := s.rows(style.Width); rows > 0 {
		fmt.Fprintf(&b, "\x1b[%dA", rows)
	}
	if above != nil || len(frame) == 0 {
		// Erasing down from the top left corner would make tmux save the frame in its history.
		b.WriteString("\x1b[K\n\x1b[J\x1b[A")
	}
	for line := range strings.Lines(string(above)) {
		b.WriteString(CleanLine(line) + "\n")
	}
	// Each line is erased just before it is written, which flickers less than erasing all first.
	for _, line := range frame {
		b.WriteString("\x1b[K" + style.Render(line) + "\n")
	}
	if len(frame) > 0 {
		b.WriteString("\x1b[J")
	}
	_, _ = io.WriteString(s.out, b.String())
	s.frame, s.style = frame, style
}

// rows counts what the frame takes now. A terminal that was made narrower has wrapped its lines.
func (s *Screen) rows(width int) (rows int) {
	for _, line := range s.frame {
		rows += max(1, (Plain.Text(Style{}.Render(line)).Width()+width-1)/width)
	}
	return rows
}
