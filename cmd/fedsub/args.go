package main

import (
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/store"
)

// dashes stands among a command's arguments where the user wrote "--". No real argument holds a NUL.
const dashes = "\x00--"

// takeCommands are the commands that need to know where "--" stood, since a user's command follows it.
var takeCommands = []string{"submit", "shell"}

// leadingZeros would make the library read 010 as eight.
var leadingZeros = regexp.MustCompile(`(^|=)0+(\d)`)

// reorder puts flags before arguments, and global flags before the command, which is the only
// order that the library reads.
func reorder(root *cli.App, args []string) []string {
	var global, path, flags, plain []string
	choices, known := root.Commands, []cli.Flag(nil)
	for i := 1; i < len(args); i++ {
		arg := args[i]
		if arg == "--" {
			if len(path) > 0 && slices.Contains(takeCommands, path[0]) {
				plain = append(plain, dashes)
			}
			plain = append(plain, args[i+1:]...)
			break
		}
		if len(arg) < 2 || arg[0] != '-' {
			at := slices.IndexFunc(choices, func(c *cli.Command) bool { return c.HasName(arg) })
			if at < 0 || len(plain) > 0 {
				plain = append(plain, arg)
			} else {
				path, known, choices = append(path, arg), choices[at].Flags, choices[at].Subcommands
			}
			continue
		}
		name, _, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		into, flag := &flags, findFlag(known, name)
		if rootFlag := findFlag(root.Flags, name); flag == nil && rootFlag != nil {
			into, flag = &global, rootFlag
		}
		*into = append(*into, arg)
		if valued, ok := flag.(cli.DocGenerationFlag); ok && valued.TakesValue() && !hasValue {
			i++
			if i == len(args) {
				return slices.Concat(args[:1], global, path, flags) // let the library say that it lacks a value
			}
			*into = append(*into, args[i])
		}
		if _, whole := flag.(*cli.IntFlag); whole {
			last := &(*into)[len(*into)-1]
			*last = leadingZeros.ReplaceAllString(*last, "$1$2")
		}
	}
	if len(plain) > 0 && len(path) > 0 {
		flags = append(flags, "--")
	}
	return slices.Concat(args[:1], global, path, flags, plain)
}

func findFlag(flags []cli.Flag, name string) cli.Flag {
	if i := slices.IndexFunc(flags, func(f cli.Flag) bool { return slices.Contains(f.Names(), name) }); i >= 0 {
		return flags[i]
	}
	return nil
}

// parsed reads a flag with one of the spec's parsers. A flag with no value and no default is zero.
func parsed[T any](c *cli.Context, name string, parse func(string) (T, error)) (value T, err error) {
	if text := c.String(name); text != "" || c.IsSet(name) {
		value, err = parse(text)
		if err != nil {
			err = usageError(c, "--%s: %v", name, err)
		}
	}
	return value, err
}

// openRuns opens the home and the runs that the arguments name: at least one, and at most most
// unless that is 0.
func openRuns(c *cli.Context, most int) (*app.App, []*store.Run, error) {
	return openRunsUnless(c, most, func(error) bool { return false })
}

// openRunsUnless is openRuns, but passes over a run if handled says so of the error in opening it.
func openRunsUnless(c *cli.Context, most int, handled func(error) bool) (*app.App, []*store.Run, error) {
	if c.NArg() == 0 {
		return nil, nil, usageError(c, "name a run, by its id, the start of its id, or its name")
	} else if most > 0 && c.NArg() > most {
		return nil, nil, usageError(c, "name only one run")
	}
	a, err := openApp(c, false)
	if err != nil {
		return nil, nil, err
	}
	var runs []*store.Run
	for _, ref := range c.Args().Slice() {
		r, err := a.Home.Find(ref)
		if err != nil && handled(err) {
			continue
		}
		if err != nil {
			return nil, nil, err
		}
		if !slices.ContainsFunc(runs, func(other *store.Run) bool { return other.ID == r.ID }) {
			runs = append(runs, r)
		}
	}
	warnOfIncompleteSweeps(a, runs)
	return a, runs, nil
}

func noSuchGroup(c *cli.Context, r *store.Run, group string) error {
	var names []string
	for _, g := range r.Spec.Groups {
		names = append(names, g.Name)
	}
	return usageError(c, "run %s has no group %q, only %s", r.ID, group, strings.Join(names, ", "))
}

// noArguments is for commands that take only flags.
func noArguments(c *cli.Context) error {
	if c.NArg() > 0 {
		return usageError(c, "unexpected argument %q", c.Args().First())
	}
	return nil
}
