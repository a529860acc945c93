package tty

import (
	"cmp"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// Style is what an output can show. The zero Style is a pipe: no limits, no colour, ASCII.
type Style struct {
	Width, Height int // zero: no limit
	Colour        bool
	Unicode       bool
	// Live means that the output can be redrawn in place.
	Live bool
}

// Detect finds an output's style from what it is, and from TERM, NO_COLOR and the locale.
func Detect(out io.Writer) Style {
	f, ok := out.(*os.File)
	if !ok || !term.IsTerminal(int(f.Fd())) {
		return Style{}
	}
	s := Style{Width: 80, Height: 24}
	if width, height, err := term.GetSize(int(f.Fd())); err == nil && width > 0 && height > 0 {
		s.Width, s.Height = width, height
	}
	locale := strings.ToLower(cmp.Or(os.Getenv("LC_ALL"), os.Getenv("LC_CTYPE"), os.Getenv("LANG")))
	s.Unicode = strings.Contains(locale, "utf-8") || strings.Contains(locale, "utf8")
	if name := os.Getenv("TERM"); name != "" && name != "dumb" {
		s.Colour = os.Getenv("NO_COLOR") == ""
		// A job in the background would draw over the prompt.
		foreground, err := unix.IoctlGetInt(int(f.Fd()), unix.TIOCGPGRP)
		own, _ := unix.Getpgid(0)
		s.Live = err != nil || foreground == own
	}
	return s
}

// Pick chooses between a fine symbol and its stand-in.
func (s Style) Pick(fine, ascii string) string {
	if s.Unicode {
		return fine
	}
	return ascii
}
