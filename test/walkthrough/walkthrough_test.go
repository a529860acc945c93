// Package walkthrough_test does what the manual says. It reads each page from top to bottom, as a user
// with a Slurm cluster, a host named box1 and a stand-in for vast.ai, whose project starts as testdata/project.
//
//   - A block whose first line is a comment with a file's name is saved under that name.
//   - A spec is submitted with at most two rounds, and must finish.
//   - Each line of a shell block must succeed. RUN stands for a run named digits.
//   - A console block is one command, which must print the lines after it.
//   - A Python block that submits or opens a run must succeed.
package walkthrough_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const root = "../.."

// block is what stands between two fences.
type block struct{ language, text string }

var (
	fenced    = regexp.MustCompile("(?ms)^ *```(\\w+)\n(.*?)^ *```")
	fileName  = regexp.MustCompile(`\A(?:#!.*\n)?# ([\w-]+\.\w+)\b`)
	specKey   = regexp.MustCompile(`(?m)^(command|script|groups|setup|container|federate|burst|sync|sweep):`)
	opensARun = regexp.MustCompile(`fedsub\.(submit|run)\(`)
)

// pages returns each page's blocks by its name.
func pages(t *testing.T) map[string][]block {
	paths, _ := filepath.Glob(root + "/docs/*.md")
	blocks := map[string][]block{}
	for _, path := range append(paths, root+"/README.md") {
		text, err := os.ReadFile(path)
		rig.Must(t, err)
		name := strings.TrimSuffix(filepath.Base(path), ".md")
		for _, match := range fenced.FindAllStringSubmatch(string(text), -1) {
			blocks[name] = append(blocks[name], block{match[1], match[2]})
		}
	}
	return blocks
}

// file returns the name that the block gives itself, if any.
func (b block) file() string {
	if match := fileName.FindStringSubmatch(b.text); match != nil {
		return match[1]
	}
	return ""
}

func (b block) isSpec() bool { return b.language == "yaml" && specKey.MatchString(b.text) }

// commands returns the lines of a shell block that is not a file.
func (b block) commands() (lines []string) {
	if b.language != "sh" || b.file() != "" {
		return nil
	}
	for line := range strings.Lines(strings.ReplaceAll(b.text, "\\\n", " ")) {
		line = strings.TrimSpace(line)
		if line != "" && !strings.HasPrefix(line, "#") {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestEveryPage(t *testing.T) {
	for name, blocks := range pages(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var r *reader // a page with nothing to do needs no cluster
			user := func() *reader {
				if r == nil {
					r = newReader(t)
				}
				return r
			}
			for _, b := range blocks {
				if b.file() != "" {
					user().Write(b.file(), b.text)
				}
				if b.isSpec() && exceptionFor(b.text) == nil {
					user().runSpec(b.text)
				}
				if b.language == "python" && opensARun.MatchString(b.text) {
					user().runPython(b.text)
				}
				if b.language == "console" {
					user().runConsole(b.text)
				}
				for _, line := range b.commands() {
					if exceptionFor(line) == nil {
						user().runCommand(line)
					}
				}
			}
		})
	}
}
