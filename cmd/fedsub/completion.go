package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/manage/cron"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// The scripts pass the words so far to `fedsub __complete`, and offer files if it offers nothing.
var completionScripts = map[string]string{
	"bash": `_fedsub() {
	COMPREPLY=()
	local word
	while IFS= read -r word; do
		COMPREPLY+=("$word")
	done < <("${COMP_WORDS[0]/#\~\//$HOME/}" __complete -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _fedsub fedsub
`,
	"zsh": `#compdef fedsub
_fedsub() {
	local -a found
	found=(${(f)"$(${~words[1]} __complete -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
	if (($#found)); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _fedsub ]]; then _fedsub "$@"; else compdef _fedsub fedsub; fi
`,
	"fish": `function __fedsub_complete
	set -l words (commandline -opc)
	set -l current (commandline -ct)
	set -l found (fedsub __complete -- $words[2..] "$current" 2>/dev/null)
	if set -q found[1]
		printf '%s\n' $found
	else
		__fish_complete_path "$current"
	end
end
complete -c fedsub -f -a '(__fedsub_complete)'
`,
}

var _ = register(&cli.Command{
	Name: "completion", Category: categorySetUp, Usage: "Print a shell's completion script", ArgsUsage: "bash|zsh|fish",
	Description: `It completes commands, flags, and the ids and names of runs.

Examples:
  fedsub completion bash > ~/.local/share/bash-completion/completions/fedsub
  source <(fedsub completion zsh)
  fedsub completion fish > ~/.config/fish/completions/fedsub.fish`,
	Action: func(c *cli.Context) error {
		script, ok := completionScripts[c.Args().First()]
		if !ok || c.NArg() > 1 {
			return usageError(c, "name one shell: bash, zsh or fish")
		}
		_, err := fmt.Fprint(c.App.Writer, script)
		return err
	},
})

var _ = register(&cli.Command{
	Name: "__complete", Hidden: true,
	Action: func(c *cli.Context) error {
		words := c.Args().Slice()
		if len(words) == 0 {
			return nil
		}
		before, current := words[:len(words)-1], words[len(words)-1]
		if current == "=" { // bash makes a word of it
			before, current = words, ""
		}
		for _, word := range slices.Compact(slices.Sorted(slices.Values(completions(c.App, before, current)))) {
			if strings.HasPrefix(word, current) {
				fmt.Fprintln(c.App.Writer, word)
			}
		}
		return nil
	},
})

var (
	flagValues = map[string][]string{
		"backend": {spec.Auto, spec.Slurm, spec.Local, spec.Vast, spec.SSH, spec.Ray}, "via": cron.Ways,
		"signal": {"TERM", "INT", "USR1", "USR2", "KILL"}, "log-level": {"debug", "info", "warn", "error"}, "log-format": {"text", "json"},
	}
	takesRun   = regexp.MustCompile(`\bRUN\b`)
	wordChoice = regexp.MustCompile(`^\[?([a-z]+(?:\|[a-z]+)+)\]?$`)
	// A name that a shell would need quoted is left to its run's id.
	bareWord = regexp.MustCompile(`^\w[\w.+-]*$`)
)

// completions lists what may follow some words.
func completions(root *cli.App, before []string, current string) (words []string) {
	command := &cli.Command{Subcommands: root.Commands}
	arguments, awaited := 0, ""
	for _, word := range before {
		switch sub := command.Command(word); {
		case word == "=":
		case awaited != "":
			awaited = ""
		case word == "--":
			return nil
		case strings.HasPrefix(word, "-"):
			name := strings.TrimLeft(word, "-")
			if flag, ok := findFlag(slices.Concat(command.Flags, root.Flags), name).(cli.DocGenerationFlag); ok && flag.TakesValue() {
				awaited = name
			}
		case sub != nil && arguments == 0:
			command = sub
		default:
			arguments++
		}
	}
	switch choice := wordChoice.FindStringSubmatch(command.ArgsUsage); {
	case awaited != "":
		return flagValues[awaited]
	case strings.HasPrefix(current, "-"):
		flags := command.VisibleFlags()
		if command.Name == "" {
			flags = root.VisibleFlags()
		}
		for _, flag := range append(flags, cli.HelpFlag) {
			words = append(words, "--"+flag.Names()[0])
		}
	case takesRun.MatchString(command.ArgsUsage + " " + command.UsageText):
		return runWords(current)
	case choice != nil && arguments == 0:
		return strings.Split(choice[1], "|")
	case arguments == 0:
		for _, sub := range command.VisibleCommands() {
			words = append(words, sub.Name)
		}
	}
	return words
}

// runWords lists the ids and names of runs. It reads neither the configuration nor any run's state.
func runWords(prefix string) (words []string) {
	dir, err := app.HomeDir()
	if err != nil {
		return nil
	}
	home, err := store.Open(sys.Real(), dir)
	if err != nil {
		return nil
	}
	ids, _ := home.Runs()
	seen := map[string]bool{}
	for _, id := range ids {
		// An id is its name's slug and a suffix, so one run of a sweep speaks for all.
		stem := id[:max(strings.LastIndex(id, "-"), 0)]
		words = append(words, id)
		cannotMatch := prefix != "" && !strings.EqualFold(prefix[:1], id[:1])
		if seen[stem] || cannotMatch {
			continue
		}
		if r, err := home.Run(id); err == nil {
			seen[stem] = true
			if bareWord.MatchString(r.Spec.Name) {
				words = append(words, r.Spec.Name)
			}
		}
	}
	return words
}
