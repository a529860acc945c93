package main

import (
	"fmt"
	"slices"
	"text/tabwriter"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/backend/rental/offer"
	"github.com/fedsub/fedsub/internal/backend/rental/vastai"
	"github.com/fedsub/fedsub/internal/manage/cron"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

var _ = register(&cli.Command{
	Name: "offers", Category: categoryLook, Usage: "Show the vast.ai machines that a spec would rent", ArgsUsage: "[SPEC]",
	Description: `Lists matching offers, the cheapest for this run first, and says which workers would be
rented when. It rents nothing. It also lists the machines that are banned for having failed, and
without a spec only those.

Examples:
  fedsub offers job.yaml
  fedsub offers job.yaml --set burst.max_price=0.4 --json
  fedsub offers --forgive`,
	Flags: []cli.Flag{setFlag(), jsonFlag(), &cli.BoolFlag{Name: "forgive", Usage: "end all bans first"}},
	Action: func(c *cli.Context) error {
		a, err := openApp(c, false)
		if err != nil {
			return err
		}
		if c.NArg() > 1 || c.NArg() == 0 && c.IsSet("set") {
			return usageError(c, "give one spec")
		}
		if c.Bool("forgive") {
			if err := forgiveMachines(a); err != nil {
				return err
			}
		}
		if c.NArg() == 0 {
			return listBans(c, a)
		}
		specs, err := unlessInterrupted(c.Context, func() ([]spec.Spec, error) {
			return spec.Load(c.Args().First(), spec.Options{Defaults: a.Defaults, Set: c.StringSlice("set")})
		})
		if err != nil {
			return err
		}
		r := &store.Run{Home: a.Home, Run: record.Run{Spec: specs[0]}}
		if !slices.Contains(r.Burst().To, spec.Vast) {
			return usageError(c, "%s never rents; add a burst section with a budget", c.Args().First())
		}
		if err := a.MeasureSync(r); err != nil {
			log.Warn(err)
		}
		if err := printOffers(c, a, r, 15); err != nil {
			return err
		}
		return appendBans(c, a)
	},
})

func printOffers(c *cli.Context, a *app.App, r *store.Run, most int) error {
	quotes, err := a.Quotes(c.Context, r)
	if err != nil {
		return fmt.Errorf("cannot search vast.ai: %w", err)
	}
	if c.Bool("json") {
		return printJSON(c, append([]vastai.Quote{}, quotes...))
	}
	if len(quotes) == 0 {
		log.Info("no offer on vast.ai matches; " + loosen(r.Burst()))
		return nil
	}
	table := tabwriter.NewWriter(c.App.Writer, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "OFFER\tGPUS\tVRAM\tCUDA\tRELIABILITY\tLOCATION\tMBIT/S DOWN, UP\tGPU+DISK/H\tWITH TRAFFIC/H\tPER HOUR OF WORK")
	for _, q := range quotes[:min(len(quotes), most)] {
		fmt.Fprintf(table, "%d\t%d x %s\t%.0f GB\t%.1f\t%.1f%%\t%s\t%.0f, %.0f\t$%.3f\t$%.3f\t$%.3f\n",
			q.ID, q.GPUs, tty.Clean(q.GPUName), q.VRAMMB/1024, q.CUDA, 100*q.Reliability, tty.Clean(q.Location), q.DownMbps, q.UpMbps, q.Rate, q.Total, q.Work)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	burst, total := r.Burst(), 0.0
	chosen := quotes[:min(len(quotes), burst.MaxWorkers)]
	for _, q := range chosen {
		total += q.Total
	}
	if total > 0 {
		fmt.Fprintf(c.App.Writer, "\nThe first %d would cost %s an hour, so the budget of %s would last %.1f hours.\n",
			len(chosen), money.Dollars(total), money.Dollars(burst.Budget), burst.Budget/total)
	}
	printTraffic(c.App.Writer, "", r, &quotes[0])
	fmt.Fprintln(c.App.Writer, whenRented(r))
	if rental.Pretend(a.MarketURL) {
		log.Info("this is a rehearsal: the offers and their prices are pretend")
	}
	return nil
}

// whenRented says which workers are rented at once, and which only after a wait.
func whenRented(r *store.Run) string {
	burst := r.Burst()
	if r.Spec.Backend == spec.Vast {
		return fmt.Sprintf("With backend vast, workers are rented at once, up to %d (burst.max_workers).", burst.MaxWorkers)
	}
	first := "Nothing is rented at once, as burst.min_workers is 0."
	if burst.MinWorkers > 0 {
		first = fmt.Sprintf("Rented at once and never queued, as burst.min_workers is %d: %s.", burst.MinWorkers, highestRanks(r, burst.MinWorkers))
	}
	if later := burst.MaxWorkers - burst.MinWorkers; later > 0 {
		return fmt.Sprintf("%s\nRented only after %s in the queue (burst.after): up to %s, highest rank first.", first, cron.Period(burst.After.D()), view.Count(later, "worker"))
	}
	return first
}

// highestRanks names the n workers that leave first, where no pin or gang makes an exception.
func highestRanks(r *store.Run, n int) string {
	g := &r.Spec.Groups[len(r.Spec.Groups)-1]
	f := r.Spec.Federate
	if f != nil {
		g = r.Spec.Group(f.Group)
	}
	switch {
	case g.Gang != "" || g.Count < n || f != nil && len(f.Pin) > 0:
		return "the highest ranks that may leave the cluster"
	case n == 1:
		return fmt.Sprintf("the highest rank, %s.%d", g.Name, g.Count-1)
	}
	return fmt.Sprintf("the highest ranks, %s.%d-%d", g.Name, g.Count-n, g.Count-1)
}

// loosen names the filters that a spec has set.
func loosen(burst *spec.Burst) string {
	advice := "ask for less under resources or burst"
	if fit := offer.FitOf(burst.Image); fit.MaxCapability > 0 && len(burst.GPU.Names) > 0 {
		advice = fmt.Sprintf("choose a newer burst.image if those GPUs' compute capability is above %.1f, or %s", float64(fit.MaxCapability)/100, advice)
	}
	if len(burst.Countries) > 0 || burst.Datacenter {
		advice = "allow more under burst.countries and burst.datacenter, or " + advice
	}
	if burst.MaxPrice > 0 {
		advice = "raise burst.max_price, or " + advice
	}
	if len(burst.GPU.Names) > 0 {
		advice = `write burst.gpu.names in full as vast.ai does, such as "RTX 4090", or ` + advice
	}
	return advice
}
