package starter

import (
	"slices"
	"strings"
	"unicode"
)

// directive is one option of an #SBATCH line.
type directive struct {
	line        int
	name, value string // the long name
}

func (d directive) String() string {
	dashes := "--"
	if len(d.name) == 1 {
		dashes = "-"
	}
	if d.value == "" {
		return dashes + d.name
	}
	return dashes + d.name + "=" + d.value
}

var longNames = map[string]string{
	"a": "array", "A": "account", "b": "begin", "B": "extra-node-info", "c": "cpus-per-task", "C": "constraint",
	"d": "dependency", "D": "chdir", "e": "error", "F": "nodefile", "G": "gpus", "H": "hold", "i": "input",
	"J": "job-name", "k": "no-kill", "L": "licenses", "m": "distribution", "M": "clusters", "n": "ntasks",
	"N": "nodes", "o": "output", "O": "overcommit", "p": "partition", "q": "qos", "Q": "quiet",
	"s": "oversubscribe", "S": "core-spec", "t": "time", "v": "verbose", "w": "nodelist", "W": "wait", "x": "exclude",
	"tasks-per-node": "ntasks-per-node", "workdir": "chdir",
}

// convertedNames are the options that become keys. sbatch accepts any unique start of one.
var convertedNames = strings.Fields(`account array begin chdir constraint cpus-per-gpu cpus-per-task deadline error
	exclude export gpus gpus-per-node gpus-per-task gres job-name mem mem-per-cpu mem-per-gpu nodelist nodes ntasks
	ntasks-per-node output partition qos time`)

func longName(name string) string {
	if long, ok := longNames[name]; ok {
		return long
	}
	starting := slices.DeleteFunc(slices.Clone(convertedNames), func(long string) bool { return !strings.HasPrefix(long, name) })
	if len(starting) == 1 && len(name) > 2 {
		return starting[0]
	}
	return name
}

// readDirectives takes the options out of a script's lines and returns the other lines. As for
// sbatch, they count only at the start of a line and before the first command, and the last wins.
func (c *conversion) readDirectives(lines []string) (body []string) {
	inHeader, firstPart := true, true
	for i, line := range lines {
		text := strings.TrimSpace(line)
		switch {
		case i == 0 && strings.HasPrefix(line, "#!"):
			c.interpreter = strings.Fields(line[2:])
		case inHeader && strings.HasPrefix(line, "#SBATCH"):
			words := splitDirective(strings.TrimPrefix(line, "#SBATCH"))
			if firstPart && len(words) > 0 && (words[0] == "hetjob" || words[0] == "packjob") {
				c.note(i+1, "only the first part of a heterogeneous job is converted; make each part a group, all in one gang")
				firstPart = false
			}
			if firstPart {
				c.addDirectives(i+1, words)
			}
		case inHeader && strings.HasPrefix(line, "#PBS"):
			c.note(i+1, "%s is not converted; write it as an #SBATCH line and convert again", text)
		case strings.HasPrefix(text, "#SBATCH"):
			c.note(i+1, "%s is not converted: sbatch ignores it too, as it is indented or follows a command", text)
			body = append(body, line)
		default:
			inHeader = inHeader && (text == "" || text[0] == '#')
			body = append(body, line)
		}
	}
	return body
}

func (c *conversion) addDirectives(line int, words []string) {
	for i := 0; i < len(words); i++ {
		d := directive{line: line}
		switch word := words[i]; {
		case strings.HasPrefix(word, "--") && len(word) > 2:
			d.name, d.value, _ = strings.Cut(word[2:], "=")
		case strings.HasPrefix(word, "-") && len(word) > 1:
			d.name, d.value = word[1:2], word[2:]
		default:
			c.note(line, "%q is not an option, and is left out", word)
			continue
		}
		if next := i + 1; d.value == "" && next < len(words) && !strings.HasPrefix(words[next], "-") {
			d.value, i = words[next], next
		}
		d.name = longName(d.name)
		c.directives = append(slices.DeleteFunc(c.directives, func(earlier directive) bool { return earlier.name == d.name }), d)
	}
}

// splitDirective splits a line into words as sbatch does: quotes and backslashes work, # starts a
// comment even inside a word, and nothing is expanded.
func splitDirective(text string) []string {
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

// take removes an option from those still to be converted.
func (c *conversion) take(name string) (directive, bool) {
	i := slices.IndexFunc(c.directives, func(d directive) bool { return d.name == name })
	if i < 0 {
		return directive{}, false
	}
	d := c.directives[i]
	c.directives = slices.Delete(c.directives, i, i+1)
	return d, true
}
