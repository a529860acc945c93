package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/backend/ray"
	"github.com/fedsub/fedsub/internal/backend/slurm"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// dryRun prints what a first tick would do.
func dryRun(c *cli.Context, a *app.App, runs []*store.Run) error {
	previews, err := a.Preview(c.Context, runs)
	if err != nil {
		return err
	}
	out := c.App.Writer
	for _, p := range previews {
		fmt.Fprintf(out, "# run %s, on backend %s\n", p.Run.ID, p.Run.Spec.Backend)
		if f := p.Run.Spec.Federate; f != nil && f.Privacy != nil {
			fmt.Fprintf(out, "# %s\n", privacyToCome(f, record.Privacy{}, f.Rounds))
		}
		for _, job := range p.Jobs {
			what, workers := fmt.Sprint("job ", job.N), job.DescribeWorkers()
			if job.Array != 0 {
				what, workers = fmt.Sprintf("job %d, an array of %d", job.N, len(job.Members)), record.DescribeWorkersOf(job.Members)
			}
			fmt.Fprintf(out, "# %s, for %s: %s\n", what, workers, prospect(job))
			if err := printRequest(c, p.Run, job); err != nil {
				return err
			}
		}
		for _, reason := range p.Waits {
			fmt.Fprintf(out, "# waits: %s\n", reason)
		}
	}
	if first := previews[0]; slices.Contains(first.Run.Burst().To, spec.Vast) {
		if err := printOffers(c, a, first.Run, 3); err != nil {
			log.Warn(err)
		}
	} else if first.Run.Spec.Burst != nil {
		printTraffic(out, "# ", first.Run, nil)
	}
	return nil
}

// printRequest prints what a cluster would be sent for a job.
func printRequest(c *cli.Context, r *store.Run, job *record.Job) error {
	out := c.App.Writer
	switch job.Backend {
	case spec.Slurm:
		request, err := slurm.Render(r, job)
		if err != nil {
			return err
		}
		if len(request.Options) > 0 {
			fmt.Fprintf(out, "# sbatch also gets: %s\n", strings.Join(request.Options, " "))
		}
		for _, file := range request.Files {
			fmt.Fprintf(out, "\n==> %s <==\n%s", r.JobPath(job.N, file.Name), file.Content)
		}
		fmt.Fprintln(out)
	case spec.Ray:
		request, err := ray.Render(r, job)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "\n==> POST %s/api/jobs/ <==\n", r.Config.Ray.Address)
		if err := printJSON(c, request); err != nil {
			return err
		}
		fmt.Fprintln(out)
	}
	return nil
}

func prospect(job *record.Job) string {
	switch {
	case job.Backend == spec.Local:
		return "it would run locally"
	case job.Remote != nil:
		return "it would run on " + job.Remote.Host
	case job.Forecast != "":
		return "it would queue: " + job.Forecast
	case job.Fits:
		return "there is room for it now"
	}
	return job.Kind().Service + " would place it"
}
