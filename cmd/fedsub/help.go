package main

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
	"github.com/urfave/cli/v2"
)

// The sections of the help, which it sorts by name.
const (
	categoryRun   = "1. Run"
	categoryLook  = "2. Look"
	categorySetUp = "3. Set up"
	categoryFiles = "4. Weight files"
)

const startHere = `Start here:
  fedsub demo                      a federated run with nothing to install
  fedsub doctor                    checks this machine and cluster
  fedsub init                      writes a spec and a training script
  fedsub submit job.yaml --wait    runs them`

// leading commands come first in their sections, in the order in which they are needed.
var leading = []string{"submit", "wait", "cancel", "resume", "recover", "list", "status", "logs", "shell", "init", "doctor"}

func helpOrder(a, b *cli.Command) int {
	rank := func(c *cli.Command) uint { return uint(slices.Index(leading, c.Name)) } // -1 comes last
	return cmp.Or(cmp.Compare(rank(a), rank(b)), strings.Compare(a.Name, b.Name))
}

// The library's help names a flag twice if it may be repeated, and gives every switch a default
// and every command its category.
func init() {
	clutter, describe := regexp.MustCompile(` \[ -[^\t]* \]| \(default: false\)`), cli.FlagStringer
	cli.FlagStringer = func(flag cli.Flag) string { return clutter.ReplaceAllString(describe(flag), "") }
	for _, text := range []*string{&cli.CommandHelpTemplate, &cli.SubcommandHelpTemplate} {
		*text = strings.Replace(*text, "{{if .Category}}", "{{if false}}", 1)
	}
}

// badValue is the library's complaint about a number, which says no more than "parse error".
var badValue = regexp.MustCompile(`^invalid value (".*") for flag -(\S+): parse error$`)

func onUsageError(c *cli.Context, err error, _ bool) error {
	name, unknown := strings.CutPrefix(err.Error(), "flag provided but not defined: -")
	if bad := badValue.FindStringSubmatch(err.Error()); bad != nil {
		if flag := findFlag(c.Command.Flags, bad[2]); flag != nil {
			want := "a number"
			if _, whole := flag.(*cli.IntFlag); whole {
				want = "a whole number"
			}
			return usageError(c, "--%s: want %s, got %s", flag.Names()[0], want, bad[1])
		}
	}
	if !unknown {
		return usageError(c, "%v", err)
	}
	var known []string
	for _, flag := range c.Command.VisibleFlags() {
		known = append(known, "--"+flag.Names()[0])
	}
	typed := "--" + name
	if len(name) == 1 {
		typed = "-" + name
	}
	return usageError(c, "there is no flag %s%s", typed, didYouMean(typed, known, "%s"))
}

func unknownCommand(c *cli.Context) error {
	if !c.Args().Present() {
		return cli.ShowAppHelp(c)
	}
	var known []string
	for _, command := range c.App.VisibleCommands() {
		known = append(known, command.Name)
	}
	return usageError(c, "there is no command %q%s", c.Args().First(), didYouMean(c.Args().First(), known, "%q"))
}

// didYouMean names, with a verb of fmt, the word that another is the start of or a slip for, if any.
func didYouMean(typed string, known []string, verb string) (hint string) {
	least := 3
	for _, word := range known {
		distance := levenshtein.Distance(word, typed, nil)
		if len(typed) > 3 && strings.HasPrefix(word, typed) {
			distance = 1
		}
		if distance < least && distance <= len(strings.TrimLeft(word, "-"))/2 {
			hint, least = " (did you mean "+fmt.Sprintf(verb, word)+"?)", distance
		}
	}
	return hint
}
