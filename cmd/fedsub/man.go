package main

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"
)

var _ = register(&cli.Command{
	Name: "man", Category: categorySetUp, Usage: "Print the man page",
	Description: `Examples:
  fedsub man | man -l -
  fedsub man > ~/.local/share/man/man1/fedsub.1`,
	Before: noArguments,
	Action: func(c *cli.Context) error {
		_, err := fmt.Fprint(c.App.Writer, manPage(c.App))
		return err
	},
})

// page is roff in the making.
type page struct{ strings.Builder }

// roffEscapes keeps text as it was typed, so that examples can be pasted.
var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, `"`, `\(dq`, "~", `\(ti`, "^", `\(ha`)

func (p *page) macro(name string, args ...string) {
	p.WriteString("." + name)
	for _, arg := range args {
		p.WriteString(` "` + roffEscapes.Replace(arg) + `"`)
	}
	p.WriteString("\n")
}

func (p *page) text(text string) {
	for line := range strings.SplitSeq(text, "\n") {
		p.WriteString(`\&` + roffEscapes.Replace(line) + "\n")
	}
}

func (p *page) item(term, text string) {
	p.macro("TP")
	p.macro("B", term)
	p.text(text)
}

func (p *page) verbatim(text string) {
	p.macro("PP")
	p.macro("nf")
	p.text(text)
	p.macro("fi")
}

func (p *page) flags(flags []cli.Flag) {
	for _, flag := range flags {
		if term, text, _ := strings.Cut(flag.String(), "\t"); flag != cli.HelpFlag {
			p.item(term, text)
		}
	}
}

func (p *page) command(path string, c *cli.Command) {
	path += " " + c.Name
	p.macro("SS", strings.TrimSpace(path+" "+c.ArgsUsage))
	p.text(c.Usage + ".")
	if c.UsageText != "" {
		p.verbatim(c.UsageText)
	}
	for paragraph := range strings.SplitSeq(c.Description, "\n\n") {
		if strings.Contains(paragraph, "\n  ") {
			p.verbatim(paragraph)
		} else {
			p.macro("PP")
			p.text(paragraph)
		}
	}
	p.flags(c.VisibleFlags())
	for _, sub := range c.VisibleCommands() {
		p.command(path, sub)
	}
}

func manPage(root *cli.App) string {
	var p page
	p.macro("TH", "FEDSUB", "1", "", "fedsub "+version(), "User Commands")
	p.macro("nh")
	p.WriteString(".ad l\n")
	p.macro("SH", "NAME")
	p.WriteString(`fedsub \- ` + root.Usage + "\n")
	p.macro("SH", "SYNOPSIS")
	p.text("fedsub COMMAND [flags] [arguments]")
	p.macro("SH", "DESCRIPTION")
	p.text(`fedsub runs batch jobs, and trains one model across a Slurm cluster, rented GPUs and your own machines.
It needs no root, daemon or open port. Start with "fedsub demo", "fedsub doctor" and "fedsub init".`)
	p.macro("PP")
	p.text("Flags work before and after arguments. RUN is a run's id, the start of its id, or a name, which means its newest run.")
	p.flags(root.VisibleFlags())
	for _, category := range root.VisibleCategories() {
		if _, title, ok := strings.Cut(category.Name(), ". "); ok {
			p.macro("SH", "COMMANDS: "+strings.ToUpper(title))
			for _, c := range category.VisibleCommands() {
				p.command("fedsub", c)
			}
		}
	}
	p.macro("SH", "ENVIRONMENT")
	p.item("FEDSUB_HOME", "The state folder, by default ~/.local/state/fedsub. Compute nodes must see it.")
	p.item("FEDSUB_CONFIG", "The configuration, by default ~/.config/fedsub/config.yaml. It lies over /etc/fedsub/config.yaml.")
	p.item("RAY_ADDRESS, RAY_AUTH_TOKEN", "A Ray cluster's dashboard, unless ray.address is set, and its token. Without the second, the token is read from ~/.ray/auth_token.")
	p.item("VAST_API_KEY, VAST_URL", "The vast.ai key and address. Without the first, the key is read from ~/.config/vastai/vast_api_key.")
	p.macro("SH", "EXIT STATUS")
	p.item("0", "Done.")
	p.item(fmt.Sprint(exitFailure), "fedsub could not do it.")
	p.item(fmt.Sprint(exitUsage), "Bad usage or a bad spec.")
	p.item(fmt.Sprint(exitErrored), "The run errored.")
	p.item(fmt.Sprint(exitAborted), "The run was aborted.")
	p.item(fmt.Sprint(exitTimeout), "The wait timed out.")
	p.item(fmt.Sprint(exitInterrupted), "Interrupted. The run goes on.")
	p.macro("SH", "SEE ALSO")
	p.text("sbatch(1), scrontab(1), crontab(1), ssh(1), and the manual in the docs folder that comes with fedsub.")
	return p.String()
}
