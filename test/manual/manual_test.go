// Package manual holds the README and docs/ to the program.
package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const root = "../.."

// pages returns each page's text by its path.
func pages(t *testing.T) map[string]string {
	t.Helper()
	paths, _ := filepath.Glob(root + "/docs/*.md")
	texts := map[string]string{}
	for _, path := range append(paths, root+"/README.md") {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		texts[path] = string(data)
	}
	return texts
}

var (
	yamlBlock = regexp.MustCompile("(?s)```yaml\n(.*?)```")
	specKey   = regexp.MustCompile(`(?m)^(command|groups|setup|container|federate):`)
	missing   = regexp.MustCompile(`\b(?:train\.py|torch\.sif|model\.safetensors|requirements\.txt|\w+\.sbatch)\b`)
)

// A block is a spec if it has a key of one. Any other is configuration, unless it is for Prometheus.
func TestEverySpecAndConfigurationLoads(t *testing.T) {
	specs := 0
	for path, text := range pages(t) {
		for _, match := range yamlBlock.FindAllStringSubmatch(text, -1) {
			dir := t.TempDir()
			block := strings.ReplaceAll(match[1], "/datasets/x", dir)
			for _, name := range append(missing.FindAllString(block, -1), "config.yaml") {
				if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+block), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			var err error
			if specKey.MatchString(block) {
				var options spec.Options
				if !strings.Contains(block, "command:") && !strings.Contains(block, "script:") {
					options.Set = []string{"command=true"}
				}
				_, err = spec.Parse("spec.yaml", []byte(block), dir, options)
				specs++
			} else if !strings.Contains(block, "scrape_configs") {
				env := map[string]string{"FEDSUB_CONFIG": filepath.Join(dir, "config.yaml"), "HOME": dir, "USER": "me"}
				_, _, err = spec.LoadConfig(func(name string) string { return env[name] })
			}
			if err != nil {
				t.Errorf("%s:\n%s\n%v", path, block, err)
			}
		}
	}
	if specs < 5 {
		t.Errorf("found only %d specs", specs)
	}
}

var (
	link      = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInSlug = regexp.MustCompile(`[^a-z0-9_ -]`)
)

func TestEveryLinkLeadsSomewhereAndEveryPageIsListed(t *testing.T) {
	texts := pages(t)
	for path, text := range texts {
		if name, ok := strings.CutPrefix(path, root+"/docs/"); ok && !strings.Contains(texts[root+"/README.md"], "(docs/"+name+")") {
			t.Errorf("the README does not list %s", name)
		}
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			target := path
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			_, err := os.Stat(target)
			anchored := slices.ContainsFunc(heading.FindAllStringSubmatch(texts[target], -1), func(h []string) bool {
				return strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == match[2]
			})
			if err != nil || match[2] != "" && !anchored {
				t.Errorf("%s links to %s", path, match[0])
			}
		}
	}
}

var (
	usage   = regexp.MustCompile("(?m)(?:^|`|&& )fedsub ([a-z]+(?: install| remove| status)?)([^`#&|\n]*)")
	option  = regexp.MustCompile(` (--[a-z][a-z-]*)`)
	fence   = regexp.MustCompile("(?s)```(?:sh|console)\n.*?```|`[^`\n]+`")
	listing = regexp.MustCompile(`(?m)^ {5}([a-z]+)(?:,|  )`)
)

func TestEveryCommandAndFlagInTheManualExistsAndEveryCommandIsInIt(t *testing.T) {
	r, texts := rig.New(t), pages(t)
	help := r.Expect(0, "--help").Stdout
	helps := map[string]string{}
	for path, text := range texts {
		for _, match := range usage.FindAllStringSubmatch(strings.Join(fence.FindAllString(text, -1), "\n"), -1) {
			if _, known := helps[match[1]]; !known {
				result := r.Run(append(strings.Fields(match[1]), "--help")...)
				helps[match[1]] = result.Stdout
				if result.Code != 0 {
					t.Errorf("%s: there is no `fedsub %s`", path, match[1])
				}
			}
			own, _, _ := strings.Cut(match[2], " -- ")
			for _, flag := range option.FindAllStringSubmatch(own, -1) {
				if !strings.Contains(helps[match[1]]+help, flag[1]) {
					t.Errorf("%s: `fedsub %s` has no %s", path, match[1], flag[1])
				}
			}
		}
	}
	commands := listing.FindAllStringSubmatch(help, -1)
	for _, command := range commands {
		if !strings.Contains(texts[root+"/docs/commands.md"], "`fedsub "+command[1]+"`") {
			t.Errorf("docs/commands.md lacks %s", command[1])
		}
	}
	if len(commands) < 20 {
		t.Errorf("found only %d commands in:\n%s", len(commands), help)
	}
}
