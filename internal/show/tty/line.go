package tty

import (
	"io"
	"strings"

	"github.com/rivo/uniseg"
)

// Colour is one of the terminal's own, so that it suits light and dark themes alike.
type Colour string

// The values are parameters of the SGR sequence.
const (
	Plain   Colour = ""
	Bold    Colour = "1"
	Dim     Colour = "2"
	Red     Colour = "31"
	Green   Colour = "32"
	Yellow  Colour = "33"
	Blue    Colour = "34"
	Magenta Colour = "35"
	Cyan    Colour = "36"
)

type span struct {
	text   string
	colour Colour
}

// Line is coloured text. It can only be made of cleaned text.
type Line []span

// Text returns a line of one colour.
func (c Colour) Text(text string) Line { return Line{{Clean(text), c}} }

// Join puts a separator between those parts that are not empty.
func Join(separator string, parts ...Line) (line Line) {
	for _, part := range parts {
		if part.empty() {
			continue
		}
		if line != nil && separator != "" {
			line = append(line, Dim.Text(separator)...)
		}
		line = append(line, part...)
	}
	return line
}

// Spaces returns n of them, or none if n is negative.
func Spaces(n int) Line { return Line{{text: strings.Repeat(" ", max(n, 0))}} }

func (l Line) empty() bool { return l.String() == "" }

// String is the line without its colours.
func (l Line) String() string {
	var b strings.Builder
	for _, part := range l {
		b.WriteString(part.text)
	}
	return b.String()
}

// Width counts the columns that the line takes.
func (l Line) Width() int { return uniseg.StringWidth(l.String()) }

// Pad fills the line up to a width.
func (l Line) Pad(width int) Line { return Join("", l, Spaces(width-l.Width())) }

// head returns as much of a text as fits in a width.
func head(text string, width int) string {
	rest, state := text, -1
	for rest != "" {
		_, after, w, next := uniseg.FirstGraphemeClusterInString(rest, state)
		width -= w
		if width < 0 {
			break
		}
		rest, state = after, next
	}
	return text[:len(text)-len(rest)]
}

// Cut shortens a line to a width, and marks the cut. A width of zero is no limit.
func (s Style) Cut(l Line, width int) (cut Line) {
	if width <= 0 || l.Width() <= width {
		return l
	}
	mark := head(s.Pick("…", "..."), width)
	width -= uniseg.StringWidth(mark)
	for _, part := range l {
		text := head(part.text, width)
		cut = append(cut, span{text, part.colour})
		if text != part.text {
			break
		}
		width -= uniseg.StringWidth(text)
	}
	return append(cut, span{mark, Dim})
}

// Wrap breaks a text at spaces into lines of a width, and cuts it after most lines. Zero is no
// limit to either.
func (s Style) Wrap(colour Colour, text string, width, most int) (lines []Line) {
	text = Clean(text)
	for width > 0 && len(lines)+1 != most {
		part := head(text, width)
		if part == text || part == "" {
			break
		}
		if space := strings.LastIndexByte(text[:len(part)+1], ' '); space > 0 {
			part = text[:space]
		}
		lines, text = append(lines, Line{{part, colour}}), strings.TrimLeft(text[len(part):], " ")
	}
	return append(lines, s.Cut(Line{{text, colour}}, width))
}

// Render returns a line's bytes, without a line break or spaces at its end.
func (s Style) Render(l Line) string {
	var b strings.Builder
	for _, part := range l {
		if s.Colour && part.colour != Plain && strings.TrimSpace(part.text) != "" {
			b.WriteString("\x1b[" + string(part.colour) + "m" + part.text + "\x1b[0m")
		} else {
			b.WriteString(part.text)
		}
	}
	return strings.TrimRight(b.String(), " ")
}

// Print writes lines as they are, however wide.
func (s Style) Print(out io.Writer, lines ...Line) error {
	var b strings.Builder
	for _, l := range lines {
		b.WriteString(s.Render(l) + "\n")
	}
	_, err := io.WriteString(out, b.String())
	return err
}
