package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/manage/cron"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/vast"
)

// Probe is the far end of a trial on a compute node. Each question is "vast", "lock=FILE", or
// "storage=FILE" or "lock_dir=FILE" for a file that it should see.
func Probe(ctx context.Context, w io.Writer, questions []string) error {
	for _, question := range questions {
		name, path, _ := strings.Cut(question, "=")
		var err error
		answer := "yes"
		switch name {
		case "vast":
			key, _ := vast.FindKey(os.Getenv)
			err = errors.New("it does not see the key's file")
			if key != "" {
				_, err = askCredit(ctx, vast.New(app.VastURL(), key))
			}
		case "storage", "lock_dir":
			// Nothing here has asked for that name before, so no cache can have it as missing.
			_, err = os.Stat(path)
		case "lock":
			lock := flock.New(path, flock.SetFlag(os.O_RDWR))
			var got bool
			got, err = lock.TryLock()
			if got {
				answer = "admitted"
			} else {
				answer = "excluded"
			}
			_ = lock.Close()
		default:
			return fmt.Errorf("unknown question %q", question)
		}
		if err != nil {
			answer = strings.Join(strings.Fields(err.Error()), " ")
		}
		if _, err := fmt.Fprintf(w, "%s%s=%s\n", factPrefix, name, answer); err != nil {
			return err
		}
	}
	return nil
}

// askNode runs Probe in a job that is placed by the site's defaults and by set.
func askNode(ctx context.Context, a *app.App, set []string, questions ...string) (*outcome, error) {
	build, err := a.Install()
	if err != nil {
		return nil, err
	}
	return try(ctx, a, map[string]any{
		"name": "doctor", "backend": trialBackend(a), "count": 1, "time": "5m", "retries": 0,
		"workdir": ".", "container": nil, "setup": nil, "sync": nil, "outputs": nil,
		"command": slices.Concat([]string{a.Home.ProgramForNodes(build), "probe"}, questions),
	}, spec.Options{Defaults: a.Defaults, Set: set}, func() error { return nil })
}

// Submit proves with a tiny job that compute nodes see the state and can run the agent, and tries
// whether flock excludes them. The home must exist, and ctx should have a deadline.
func Submit(ctx context.Context, a *app.App, set []string) []Finding {
	dir := cmp.Or(a.Config.LockDir, a.Home.Path("cache"))
	lock := flock.New(filepath.Join(dir, ".doctor-"+a.Home.Nonce()), flock.SetFlag(os.O_RDWR|os.O_CREATE))
	_ = os.MkdirAll(dir, 0o700) // the lock reports a folder that cannot be had
	_, lockErr := lock.TryLock()
	defer os.Remove(lock.Path())
	defer lock.Close()
	// Only a new file shows that a folder is shared: a node may have one of its own by that name.
	var questions []string
	if _, err := os.Stat(lock.Path()); err != nil {
		return []Finding{{"job", Broken, "cannot write in " + dir + ": " + cmp.Or(lockErr, err).Error(), "make it writable"}}
	}
	for setting, dir := range map[string]string{"storage": a.Config.Storage, "lock_dir": a.Config.LockDir} {
		marker := filepath.Join(dir, ".doctor-"+a.Home.Nonce())
		if dir != "" && os.MkdirAll(dir, 0o700) == nil && os.WriteFile(marker, nil, 0o600) == nil {
			defer os.Remove(marker)
			questions = append(questions, setting+"="+marker)
		}
	}
	if lockErr == nil {
		questions = append(questions, "lock="+lock.Path())
	}
	const again = "run `fedsub doctor --submit` again with "
	started := time.Now()
	result, err := askNode(ctx, a, set, questions...)
	var refusal app.Refusal
	var badSpec *spec.Error
	switch {
	case err != nil && (trialBackend(a) == spec.Ray || slices.Contains(set, "backend=ray")):
		return []Finding{{"job", Broken, err.Error(), "Ray needs a free CPU, on a node that sees " + a.Home.Dir + " at that path and runs as its owner"}}
	case errors.Is(err, errSlow):
		return []Finding{{"job", Broken, err.Error(), again + "a longer --timeout, or with --set slurm.partition=NAME for a quieter partition"}}
	case err != nil && a.Slurm == nil:
		return []Finding{{"job", Broken, err.Error(), "run this on a cluster's login node"}}
	case errors.As(err, &badSpec):
		return []Finding{{"job", Broken, err.Error(), "correct --set, or `defaults` in the configuration"}}
	case errors.As(err, &refusal), err != nil && strings.Contains(err.Error(), "sbatch"):
		return []Finding{{"job", Broken, err.Error(), again + "what the site asks for, such as --set slurm.account=NAME; then put it under `defaults` in the configuration"}}
	case err != nil:
		return []Finding{{"job", Broken, err.Error(), "compute nodes must see " + a.Home.Dir + " and `storage`, and run programs from the former: set FEDSUB_HOME to a shared folder"}}
	}
	findings := []Finding{{"job", OK, fmt.Sprintf("%s sees the state folder and ran the agent, in %v", result.host, time.Since(started).Round(100*time.Millisecond)), ""}}
	for _, setting := range []string{"storage", "lock_dir"} {
		if answer, asked := result.facts[setting]; asked && answer != "yes" {
			return append(findings, Finding{setting, Broken, result.host + " does not see it: " + answer, "set `" + setting + "` to a folder that compute nodes share"})
		}
	}
	between := " between " + a.Home.Self.Host + " and " + result.host
	switch answer := result.facts["lock"]; {
	case lockErr != nil:
		return append(findings, Finding{"locks", Note, "flock does not work here: " + lockErr.Error(), ownerRecord})
	case result.host == a.Home.Self.Host:
		return append(findings, Finding{"locks", Note, "the job ran on this host, which shows nothing about others", again + "--set slurm.exclude=" + result.host})
	case answer == "excluded":
		return append(findings, Finding{"locks", OK, "flock excludes" + between, ""})
	case answer == "admitted":
		return append(findings, Finding{"locks", Note, "flock does not exclude" + between, ownerRecord})
	default:
		return append(findings, Finding{"locks", Note, "flock does not work on " + result.host + ": " + answer, ownerRecord})
	}
}

// Route tries whether vast answers, with the ticks' key, from where they will run.
func Route(ctx context.Context, a *app.App, r *cron.Record) []cron.Problem {
	if !r.OnCluster() {
		if _, err := askCredit(ctx, vast.New(r.Vast())); err != nil {
			return []cron.Problem{{What: "ticks cannot use vast.ai: " + err.Error(), Fix: "check the key and VAST_URL; if the site has a proxy, set HTTPS_PROXY and install again"}}
		}
		return nil
	}
	result, err := askNode(ctx, a, r.Set, "vast")
	if err != nil {
		return []cron.Problem{{What: "cannot tell whether compute nodes reach vast.ai: " + err.Error(), Fix: "ticks would fare the same, so try --set slurm.partition=NAME, or --via crontab"}}
	} else if answer := result.facts["vast"]; answer != "yes" {
		return []cron.Problem{{What: "ticks cannot use vast.ai from " + result.host + ": " + answer, Fix: "set HTTPS_PROXY and install again, or use --via crontab"}}
	}
	return nil
}
