package main

import (
	"cmp"
	"fmt"
	"text/tabwriter"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/show/view"
)

func forgiveMachines(a *app.App) error {
	forgiven, err := rental.Forgive(a.Home, a.MarketURL)
	if err != nil {
		return fmt.Errorf("cannot end the bans: %w", err)
	}
	log.Infof("forgave %s", view.Count(forgiven, "machine"))
	return nil
}

// listBans is `offers` without a spec.
func listBans(c *cli.Context, a *app.App) error {
	bans, err := rental.Bans(a.Home, a.MarketURL)
	switch {
	case err != nil:
		return err
	case c.Bool("json"):
		return printJSON(c, bans)
	case len(bans) == 0:
		log.Info("no machine is banned; `fedsub offers SPEC` lists what a spec would rent")
		return nil
	}
	return printBans(c, bans)
}

// appendBans follows a table of offers with the machines that it lacks, if there are any.
func appendBans(c *cli.Context, a *app.App) error {
	bans, err := rental.Bans(a.Home, a.MarketURL)
	if len(bans) == 0 || c.Bool("json") {
		return err
	}
	fmt.Fprintln(c.App.Writer)
	return printBans(c, bans)
}

func printBans(c *cli.Context, bans []rental.Ban) error {
	table := tabwriter.NewWriter(c.App.Writer, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "BANNED MACHINE\tUNTIL\tBECAUSE")
	for _, ban := range bans {
		fmt.Fprintf(table, "%d\t%s\t%s\n", ban.Machine, ban.Until.Local().Format("2006-01-02 15:04"), tty.Clean(cmp.Or(ban.Reason, "a rental on it failed")))
	}
	fmt.Fprintln(table, "`fedsub offers --forgive` lets them be rented again.")
	return table.Flush()
}
