package starter

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/slurm"
)

// maxScriptBytes keeps a script within what a spec allows for a command.
const maxScriptBytes = 120 << 10

// converted is the spec that a batch script becomes, in the order in which it is written.
type converted struct {
	Name      string              `yaml:"name,omitempty"`
	Count     int                 `yaml:"count,omitempty"`
	Gang      string              `yaml:"gang,omitempty"`
	Resources convertedResources  `yaml:"resources,omitempty"`
	Time      string              `yaml:"time,omitempty"`
	Retries   int                 `yaml:"retries"`
	OnFailure string              `yaml:"on_failure,omitempty"`
	Slurm     map[string]any      `yaml:"slurm,omitempty"`
	Workdir   string              `yaml:"workdir,omitempty"`
	Env       map[string]string   `yaml:"env,omitempty"`
	Sweep     map[string][]string `yaml:"sweep,omitempty,flow"`
	Setup     string              `yaml:"setup,omitempty"`
	Command   any                 `yaml:"command"`
}

type convertedResources struct {
	CPUs    int    `yaml:"cpus,omitempty"`
	Memory  string `yaml:"memory,omitempty"`
	GPUs    any    `yaml:"gpus,omitempty"`
	GPUType string `yaml:"gpu_type,omitempty"`
}

type note struct {
	line int
	text string
}

// conversion is a script on its way to a spec.
type conversion struct {
	converted
	interpreter []string
	directives  []directive // not converted yet
	exports     []string    // NAME=WORD for the shell: stand-ins for Slurm's variables
	notes       []note
}

// note records something that did not carry over. Line 0 is the script as a whole.
func (c *conversion) note(line int, format string, args ...any) {
	c.notes = append(c.notes, note{line, oneLine(fmt.Sprintf(format, args...))})
}

func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}

// FromSbatch converts a batch script into a spec. name is the script's path as seen from the
// spec's folder. Each note is one line about something that did not carry over, or works in another
// way; the spec repeats them as comments.
func FromSbatch(name string, script []byte) (spec []byte, notes []string, err error) {
	lines, err := scriptLines(script)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", name, err)
	}
	c := conversion{converted: converted{Slurm: map[string]any{}, Env: map[string]string{}}}
	body := c.readDirectives(lines)
	if !slices.ContainsFunc(body, isCommand) {
		return nil, nil, fmt.Errorf("%s: the script has no command; give the file that you pass to sbatch", name)
	}
	c.convertKeys(strings.TrimSuffix(filepath.Base(name), filepath.Ext(name)))
	perTask := c.convertBody(name, strings.Join(body, "\n"))
	c.convertResources(perTask)
	c.convertArray()
	c.convertVariables(strings.Join(body, "\n"))
	c.passOn()
	return c.render(name)
}

func isCommand(line string) bool {
	line = strings.TrimSpace(line)
	return line != "" && line[0] != '#'
}

func scriptLines(script []byte) ([]string, error) {
	if len(script) > maxScriptBytes {
		return nil, fmt.Errorf("larger than the limit of %d KiB; move its commands into a file that it calls", maxScriptBytes>>10)
	}
	text, _, err := transform.Bytes(textunicode.BOMOverride(transform.Nop), script)
	if err != nil || !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("not a text file in UTF-8; save it as UTF-8")
	}
	return strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), "\n"), nil
}

// refusal asks the spec's own reader about one value, and returns its objection, or "".
func refusal(key, value string) string {
	_, err := spec.FromCommand([]string{"true"}, "/", spec.Options{Set: []string{"resources.gpus=1", key + "=" + value}})
	switch {
	case strings.TrimSpace(value) == "" && !strings.HasPrefix(key, "env."):
		return "it has no value"
	case err == nil:
		return ""
	}
	return strings.TrimPrefix(err.Error(), "--set "+key+": ")
}

// accepts reports whether a directive's value may stand under a key, and notes why if not.
func (c *conversion) accepts(d directive, key, value string) bool {
	why := refusal(key, value)
	if _, advice, named := strings.Cut(why, " is not allowed: "); named {
		why = advice
	}
	if why != "" {
		c.note(d.line, "%s is left out: %s", d, why)
	}
	return why == ""
}

// convertKeys converts the options that have a key of the same meaning.
func (c *conversion) convertKeys(stem string) {
	if d, ok := c.take("job-name"); ok && c.accepts(d, "name", d.value) {
		c.Name = d.value
	} else if refusal("name", stem) == "" {
		c.Name = stem
	}
	for _, name := range []string{"partition", "account", "qos", "constraint", "nodelist", "exclude", "begin", "deadline"} {
		if d, ok := c.take(name); ok && c.accepts(d, "slurm."+name, d.value) {
			c.Slurm[name] = d.value
			if name == "nodelist" {
				c.note(d.line, "%s now names the nodes that may be used; to sbatch it named those that must", d)
			}
		}
	}
	if d, ok := c.take("time"); ok {
		switch limit, err := slurm.ParseTime(d.value); {
		case err != nil:
			c.note(d.line, "%s is left out: %v", d, err)
		case limit == 0:
			c.note(d.line, "%s is left out, so the partition's default applies", d)
		case c.accepts(d, "time", span(limit)):
			c.Time = span(limit)
		}
	}
	if d, ok := c.take("chdir"); ok {
		c.Workdir = d.value
	}
	if d, ok := c.take("export"); ok {
		c.convertExport(d)
	}
}

func (c *conversion) convertExport(d directive) {
	items := strings.Split(d.value, ",")
	if !strings.EqualFold(items[0], "ALL") {
		c.note(d.line, "%s does not narrow the environment: commands see all that fedsub submit sees", d)
	}
	for _, item := range items {
		if name, value, set := strings.Cut(item, "="); set && c.accepts(directive{d.line, d.name, item}, "env."+name, value) {
			c.Env[name] = value
		}
	}
}

// passOn hands the remaining options to sbatch, where fedsub allows it.
func (c *conversion) passOn() {
	var options []string
	for _, d := range c.directives {
		switch {
		case d.name == "no-requeue": // fedsub's jobs never are
		case !c.accepts(d, "slurm.options", d.String()):
		case strings.HasPrefix(d.name, "mail-"):
			c.note(d.line, "%s is kept, but mails for each of the run's jobs; notify in the configuration reports on the run", d)
			fallthrough
		default:
			options = append(options, d.String())
		}
	}
	if len(options) > 0 {
		c.Slurm["options"] = options
	}
}

func (c *conversion) render(name string) ([]byte, []string, error) {
	for _, export := range c.exports {
		c.Setup += "export " + export + "\n"
	}
	slices.SortStableFunc(c.notes, func(a, b note) int { return cmp.Compare(a.line, b.line) })
	name = oneLine(name)
	out := fmt.Appendf(nil, "# Converted from %s. Paths start from this file's folder.\n", name)
	var notes []string
	for _, n := range c.notes {
		place := name
		if n.line > 0 {
			place = fmt.Sprintf("%s:%d", name, n.line)
		}
		notes = append(notes, place+": "+n.text)
		out = fmt.Appendf(out, "# %s: %s\n", place, n.text)
	}
	keys, err := yaml.Dump(c.converted, yaml.WithV4Defaults(), yaml.WithLineWidth(-1))
	if err != nil {
		return nil, nil, fmt.Errorf("write the spec for %s: %w", name, err)
	}
	return append(out, keys...), notes, nil
}
