package ferry

import (
	"strings"
	"unicode"
)

// Sanitize makes text from a remote machine safe to store and show: short, and all printable.
func Sanitize(text string) string {
	const maxBytes = 400
	text = strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
	return strings.ToValidUTF8(text[:min(len(text), maxBytes)], "")
}
