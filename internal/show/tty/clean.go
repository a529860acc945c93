// Package tty lays text out for a terminal or a pipe. Whatever passes through it is only text:
// the sole escape sequences that come out are its own.
package tty

import (
	"regexp"
	"strings"
	"unicode"
)

// escapes matches whole sequences: CSI (colours, movement), the strings that OSC, DCS and their kin
// open (titles, links, the clipboard), and the short ones. A string that is never closed loses only
// its opening, so that it cannot hide the rest of a line.
var escapes = regexp.MustCompile(`(?:\x1b\[|\x{9b})[0-?]*[ -/]*[@-~]|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]`)

// CleanLine makes one line of a log safe to show. It drops escape sequences, control characters
// but the tab, and the marks that reorder text. Bytes that are not UTF-8 become U+FFFD.
func CleanLine(text string) string {
	if strings.ContainsAny(text, "\x1b\u009b") {
		text = escapes.ReplaceAllString(text, "")
	}
	return strings.Map(func(r rune) rune {
		control := r != '\t' && unicode.IsControl(r)
		movesText := r > unicode.MaxASCII && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
		if control || movesText {
			return -1
		}
		return r
	}, text)
}

var breaks = strings.NewReplacer("\r\n", " ", "\n", " ", "\r", " ", "\t", " ")

// Clean is CleanLine for a name or a reason, in which line breaks and tabs become spaces.
func Clean(text string) string { return CleanLine(breaks.Replace(text)) }
