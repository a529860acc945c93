package spec

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/agext/levenshtein"
	"github.com/hashicorp/go-multierror"
)

// Error is everything that is wrong with a spec or a configuration. It prints one problem a line,
// as "file:line:column: key: what to do".
type Error struct {
	all *multierror.Error
}

func (e *Error) Error() string { return e.all.Error() }

// Unwrap returns the single problems.
func (e *Error) Unwrap() []error { return e.all.WrappedErrors() }

// source is a file, or a flag, that values come from.
type source struct {
	name   string
	dir    string // what a configuration's relative paths start from
	config bool
	key    string // the key that a flag sets; messages leave it out, since the flag's name shows it
}

// position is a place in a source. Line and column count from 1; zero is unknown.
type position struct {
	*source
	line, column int
}

func (p position) String() string {
	switch {
	case p.line == 0:
		return p.name
	case p.column == 0:
		return fmt.Sprintf("%s:%d", p.name, p.line)
	}
	return fmt.Sprintf("%s:%d:%d", p.name, p.line, p.column)
}

type problem struct {
	at        position
	key, text string
}

func (p problem) Error() string {
	if p.key == "" || p.key == p.at.key {
		return printable(fmt.Sprintf("%s: %s", p.at, p.text))
	}
	return printable(fmt.Sprintf("%s: %s: %s", p.at, p.key, p.text))
}

// problems collects what is wrong, so that a user can fix it all in one go.
type problems struct {
	list []problem
	more bool
	// readings are kept because aliases can repeat a text that is slow to check, such as a host list.
	readings map[scalar]reading
}

// add records a problem once: a value that many groups inherit is still one mistake.
func (ps *problems) add(at position, key, format string, args ...any) {
	p := problem{at, key, fmt.Sprintf(format, args...)}
	switch {
	case ps.more || slices.Contains(ps.list, p):
	case len(ps.list) == maxProblems:
		ps.more = true
	default:
		ps.list = append(ps.list, p)
	}
}

// err returns the problems in the order of their lines, or nil.
func (ps *problems) err() error {
	if len(ps.list) == 0 {
		return nil
	}
	slices.SortStableFunc(ps.list, func(a, b problem) int {
		return cmp.Or(cmp.Compare(a.at.name, b.at.name), cmp.Compare(a.at.line, b.at.line), cmp.Compare(a.at.column, b.at.column))
	})
	all := &multierror.Error{ErrorFormat: oneALine}
	for _, p := range ps.list {
		all = multierror.Append(all, p)
	}
	if ps.more {
		all = multierror.Append(all, fmt.Errorf("there are more than these %d problems", maxProblems))
	}
	return &Error{all}
}

func oneALine(errs []error) string {
	lines := make([]string, len(errs))
	for i, err := range errs {
		lines[i] = err.Error()
	}
	return strings.Join(lines, "\n")
}

// printable spells out what would break a line, steer a terminal or be invisible.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// clip shortens a user's text for a message.
func clip(text string) string {
	const most = 80
	if short := fmt.Sprintf("%.*s", most, text); len(short) < len(text) {
		return short + "..."
	}
	return text
}

func quote(text string) string { return strconv.Quote(clip(text)) }

// nearest returns the choice that word is probably a slip for, or "".
func nearest(word string, choices []string) string {
	word = strings.ReplaceAll(strings.ToLower(clip(word)), "-", "_")
	best, least := "", min(3, len(word)/3)+1
	for _, choice := range choices {
		lower := strings.ToLower(choice)
		distance := levenshtein.Distance(word, lower, nil)
		if distance == 2 && slices.Equal(slices.Sorted(slices.Values([]rune(word))), slices.Sorted(slices.Values([]rune(lower)))) {
			distance = 1 // two letters swapped
		}
		if distance < least {
			best, least = choice, distance
		}
	}
	return best
}

// suggest is the advice for a word that is none of the choices.
func suggest(word string, choices []string) string {
	if near := nearest(word, choices); near != "" {
		return fmt.Sprintf("did you mean %q?", near)
	}
	return "use one of " + strings.Join(choices, ", ")
}
