package spec

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/fedsub/fedsub/multiprog"
	"github.com/fedsub/fedsub/templates"
)

// textual makes the shape of text that has to pass some checks. Numbers and booleans count as
// text, exactly as typed.
func textual(want string, checks ...func(string) error) *shape {
	return &shape{
		want:     want,
		verbatim: true,
		schema:   object{"type": []string{"string", "number", "boolean"}},
		read: func(text string) (any, error) {
			for _, check := range checks {
				if err := check(text); err != nil {
					return nil, err
				}
			}
			return text, nil
		},
	}
}

// trimmed drops the spaces around text in which they cannot be meant.
func trimmed(s *shape) *shape {
	read := s.read
	s.read = func(text string) (any, error) { return read(strings.TrimSpace(text)) }
	return s
}

// matching is text of a fixed form, of which rule is the description.
func matching(pattern, rule string, checks ...func(string) error) *shape {
	form := regexp.MustCompile(pattern)
	s := textual(rule, append(checks, func(text string) error {
		if !form.MatchString(text) {
			return fmt.Errorf("want %s, got %s", rule, quote(text))
		}
		return nil
	})...)
	s.schema["pattern"] = pattern
	return s
}

func oneOf(choices ...string) *shape {
	return &shape{
		want:   "one of " + strings.Join(choices, ", "),
		schema: object{"enum": choices},
		read: func(text string) (any, error) {
			word := strings.ToLower(strings.TrimSpace(text))
			if !slices.Contains(choices, word) {
				return nil, fmt.Errorf("unknown value %s; %s", quote(text), suggest(word, choices))
			}
			return word, nil
		},
	}
}

func notReserved(variable string) error {
	if strings.HasPrefix(variable, "FEDSUB_") {
		return errors.New("fedsub sets the variables that start with FEDSUB_; choose another name")
	}
	return nil
}

func filled(text string) error {
	if strings.TrimSpace(text) == "" {
		return errors.New("is empty; give a value or leave the key out")
	}
	return nil
}

func oneLine(text string) error {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return fmt.Errorf("%s has a line break or another control character; remove it", quote(text))
	}
	return nil
}

func single(text string) error {
	if strings.Contains(text, ",") {
		return fmt.Errorf("%s has a comma; write a list, [%s]", quote(text), clip(text))
	}
	return nil
}

const (
	wordPattern = `^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`
	wordRule    = "a name of up to 64 letters, digits, _ and -, starting with a letter or digit"
)

var (
	anyText   = textual("text")
	line      = textual("text", filled, oneLine)
	label     = trimmed(textual("text", filled, oneLine))
	groupName = matching(wordPattern, wordRule, single)
	hostName  = matching(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`,
		"a name of up to 64 letters, digits, dots, _ and -, starting with a letter or digit", single)
	gpuName = trimmed(textual("a GPU's name", filled, oneLine, single))
	gpuType = matching(`^[^\s,:]+$`, "one GPU type as Slurm names it, such as a100", oneLine)

	runName = trimmed(textual("text", filled, oneLine, func(text string) error {
		if n := utf8.RuneCountInString(text); n > maxNameLength {
			return fmt.Errorf("%d characters are more than the limit of %d", n, maxNameLength)
		}
		return nil
	}))

	gangName = matching(wordPattern, wordRule, func(text string) error {
		if _, isBool := parseBool(text); isBool && !decimal.MatchString(text) {
			return fmt.Errorf("want the gang's name, such as train, got %s; leave the key out for no gang", text)
		}
		return nil
	})

	variableName = matching(`^[A-Za-z_][A-Za-z0-9_]{0,255}$`, "a variable's name: letters, digits and _, not starting with a digit", notReserved)

	hostList = textual("a host list such as a[1-4],b2", filled, oneLine, func(text string) error {
		_, err := multiprog.Expand(text)
		return err
	})

	sbatchOption = textual("an sbatch option such as --reservation=x", filled, oneLine, func(text string) error {
		return templates.CheckOptions([]string{text})
	})

	progressPattern = textual("a regular expression", checkPattern)

	destination = matching(`^[^\s-]\S*$`, "an ssh destination such as me@box1, not starting with - (options go in ssh_options)", oneLine)

	// A webhook's address is often its secret, so the message does not repeat it.
	webhook = textual("a URL", func(text string) error {
		u, err := url.Parse(text)
		isWeb := err == nil && (u.Scheme == "http" || u.Scheme == "https")
		if !isWeb || u.Host == "" {
			return errors.New("want a URL that starts with https:// or http://")
		}
		return nil
	})

	// literal is a variable's value or a command's argument.
	literal = func() *shape {
		s := textual("text")
		s.keepNull = true
		return s
	}()

	command = func() *shape {
		s := textual("a shell command, or a list of a program and its arguments", filled)
		s.item, s.most = literal, maxArguments
		return s
	}()

	variables = mapOf(variableName, literal, maxVariables, "{LR: 0.01}")
)
