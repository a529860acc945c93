package doctor

import (
	"context"
	"errors"
	"fmt"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/backend/ray/jobsapi"
	"github.com/fedsub/fedsub/internal/spec"
)

// checkRay finds nothing for a user who names no Ray cluster.
func checkRay(ctx context.Context, a *app.App) []Finding {
	client, err := a.Ray()
	if errors.Is(err, app.ErrNoRay) {
		return nil
	}
	level := Broken
	if a.Config.Ray.Address == "" {
		level = Warning // RAY_ADDRESS may be meant for other programs
	}
	if err != nil {
		return []Finding{{"ray", level, err.Error(), "for `backend: ray`, set ray.address in the configuration"}}
	}
	ctx, cancel := context.WithTimeout(ctx, app.RayPatience)
	defer cancel()
	version, err := client.Version(ctx)
	if err != nil {
		return []Finding{{"ray", level, err.Error(), "make `ray job list --address " + client.Address + "` work from here"}}
	}
	findings := []Finding{{"ray", OK, fmt.Sprintf("Ray %s at %s", version, client.Address), ""}}
	if jobsapi.OnLoopback(client.Address) {
		findings = append(findings, Finding{"ray", Note, "only ticks on this host can use that address",
			"keep `fedsub wait` or cron running here, or give an address that Ray's nodes reach too"})
	}
	return findings
}

// trialBackend is where the job of Submit goes, unless --set says otherwise.
func trialBackend(a *app.App) string {
	if _, err := a.Ray(); err == nil && a.Slurm == nil {
		return spec.Ray
	}
	return spec.Slurm
}
