// Package batchscript reads the directives of a script for sbatch, as sbatch does.
package batchscript

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"unicode"
)

// Check returns the reason for which sbatch would refuse a script's text, if there is one.
func Check(text []byte) error {
	switch {
	case !bytes.HasPrefix(text, []byte("#!")):
		return errors.New("a batch script starts with a line such as #!/bin/bash")
	case bytes.IndexByte(text, 0) >= 0:
		return errors.New("it holds a NUL character, so it is not a script")
	case bytes.Contains(text, []byte("\r\n")):
		return errors.New("it has Windows line ends, which sbatch refuses; convert it with dos2unix")
	}
	return nil
}

// Header returns the lines between a script's first line and its first command. All are blank or
// comments, and sbatch looks for directives nowhere else.
func Header(text []byte) []string {
	var header []string
	for _, line := range strings.Split(string(text), "\n")[1:] {
		content := strings.TrimLeft(line, " \t")
		if content != "" && content[0] != '#' {
			break
		}
		header = append(header, line)
	}
	return header
}

// Directive is one option of an #SBATCH line.
type Directive struct {
	// Name is as it was written, without dashes: a letter, or a long name or the start of one.
	Name, Value string
}

// String returns the option as it could be written.
func (d Directive) String() string {
	if len(d.Name) == 1 {
		return strings.TrimSpace("-" + d.Name + " " + d.Value)
	}
	return strings.TrimSuffix("--"+d.Name+"="+d.Value, "=")
}

// Directives are a script's options in order, through all components of a heterogeneous job.
type Directives []Directive

// Read returns a script's directives.
func Read(text []byte) (directives Directives) {
	for _, line := range Header(text) {
		options, isDirective := strings.CutPrefix(line, "#SBATCH")
		if !isDirective {
			continue
		}
		found, _ := Options(SplitWords(options))
		directives = append(directives, found...)
	}
	return directives
}

// switches are the letters that take no value, so that more letters may follow them in a word.
const switches = "HOQsvW"

// Options reads the words of one line. It also returns those that are neither an option nor a value.
func Options(words []string) (options Directives, others []string) {
	for i := 0; i < len(words); i++ {
		var d Directive
		switch word := words[i]; {
		case strings.HasPrefix(word, "--") && len(word) > 2:
			d.Name, d.Value, _ = strings.Cut(word[2:], "=")
		case strings.HasPrefix(word, "-") && len(word) > 1:
			letters := word[1:]
			for len(letters) > 1 && strings.Contains(switches, letters[:1]) {
				options = append(options, Directive{Name: letters[:1]})
				letters = letters[1:]
			}
			d.Name, d.Value = letters[:1], letters[1:]
		default:
			others = append(others, word)
			continue
		}
		valueFollows := d.Value == "" && i+1 < len(words) && !strings.HasPrefix(words[i+1], "-")
		if valueFollows {
			i++
			d.Value = words[i]
		}
		options = append(options, d)
	}
	return options, others
}

// Option is the ways in which one of sbatch's options can be written.
type Option struct {
	Letter, Long string
	// Shortest is the least of Long that no other option starts with.
	Shortest string
}

// The options that fedsub has to know of.
var (
	Array    = Option{"a", "array", "ar"}
	Hold     = Option{"H", "hold", "ho"}
	JobName  = Option{"J", "job-name", "j"}
	TestOnly = Option{"", "test-only", "te"}
	Wait     = Option{"W", "wait", "wait"}
	Wrap     = Option{"", "wrap", "wr"}
)

// Find returns the value of an option. The last one counts.
func (directives Directives) Find(o Option) (value string, found bool) {
	for _, d := range slices.Backward(directives) {
		if o.matches(d) {
			return d.Value, true
		}
	}
	return "", false
}

// Without returns the directives for all other options.
func (directives Directives) Without(o Option) Directives {
	return slices.DeleteFunc(slices.Clone(directives), o.matches)
}

func (o Option) matches(d Directive) bool {
	abbreviates := strings.HasPrefix(d.Name, o.Shortest) && strings.HasPrefix(o.Long, d.Name)
	return abbreviates || d.Name == o.Letter && o.Letter != ""
}

// SplitWords splits a line into words as sbatch does: quotes and backslashes work, # starts a
// comment even inside a word, and nothing is expanded.
func SplitWords(text string) []string {
	var words []string
	var word strings.Builder
	var quote rune
	escaped := false
	flush := func() {
		if word.Len() > 0 {
			words = append(words, word.String())
			word.Reset()
		}
	}
	for _, r := range text {
		switch {
		case escaped:
			word.WriteRune(r)
			escaped = false
		case r == '\\':
			escaped = true
		case quote != 0 && r == quote:
			quote = 0
		case quote != 0:
			word.WriteRune(r)
		case r == '"' || r == '\'':
			quote = r
		case r == '#':
			flush()
			return words
		case unicode.IsSpace(r):
			flush()
		default:
			word.WriteRune(r)
		}
	}
	flush()
	return words
}
