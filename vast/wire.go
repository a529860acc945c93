package vast

import (
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A number is a measurement as vast sends it: 2, 2.0, "2" or null. Anything else reads as unknown,
// because one odd field must not hide a whole list of instances that are costing money.
type number struct {
	value float64
	known bool
}

func (n *number) UnmarshalJSON(data []byte) error {
	value, err := strconv.ParseFloat(strings.Trim(string(data), `"`), 64)
	if err == nil && !math.IsNaN(value) && !math.IsInf(value, 0) {
		*n = number{value, true}
	}
	return nil
}

// price returns the number if it can be a price.
func (n number) price(otherwise float64) float64 {
	if n.known && n.value >= 0 {
		return n.value
	}
	return otherwise
}

// A text is a string, or empty if vast sent anything else.
type text string

func (t *text) UnmarshalJSON(data []byte) error {
	var s string
	if json.Unmarshal(data, &s) == nil {
		*t = text(s)
	}
	return nil
}

func (t text) printable() string { return printable(string(t)) }

// printable returns s as one short line that cannot drive a terminal. Hosts write some of vast's fields.
func printable(s string) string {
	const maxRunes = 300
	words := strings.FieldsFunc(s, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	line := []rune(strings.Join(words, " "))
	if len(line) > maxRunes {
		return string(line[:maxRunes]) + "..."
	}
	return string(line)
}

// mentions reports whether s holds any of the lower-case fragments, in any case.
func mentions(s string, fragments ...string) bool {
	s = strings.ToLower(s)
	return slices.ContainsFunc(fragments, func(f string) bool { return strings.Contains(s, f) })
}
