package cron

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/slurm"
)

// jobTime is the time limit of a tick's job: short, so that it fits the gaps in a busy cluster.
const jobTime = 15 * time.Minute

// jobOptions asks for the least that a tick needs, in the place that the site's defaults name.
func jobOptions(site spec.SlurmOptions) ([]string, error) {
	options := []string{
		"--ntasks=1", "--cpus-per-task=1", "--mem-per-cpu=256M", fmt.Sprintf("--time=%.0f", jobTime.Minutes()),
		"--chdir=/", "--output=/dev/null",
	}
	for _, o := range [][2]string{
		{"partition", site.Partition}, {"account", site.Account}, {"qos", site.QOS},
		{"constraint", site.Constraint}, {"nodelist", site.Nodelist}, {"exclude", site.Exclude},
	} {
		if o[1] != "" {
			options = append(options, "--"+o[0]+"="+o[1])
		}
	}
	options = append(options, site.Options...)
	for i, option := range options {
		if strings.ContainsAny(option, "\"\\\n\r") {
			return nil, fmt.Errorf("the Slurm option %q has a quote, a backslash or a line break; override it with --set", option)
		}
		if name, value, ok := strings.Cut(option, "="); ok && strings.ContainsAny(value, " \t#'") {
			options[i] = name + `="` + value + `"`
		}
	}
	return options, nil
}

// currentJobFolder is the cell's name on disk, which installed chains already use.
const currentJobFolder = "baton"

// currentJob names the one job that may tick and queue a successor. A job is submitted on hold, and
// released only once it is named here. The name changes by compare-and-swap, so the chain never forks.
type currentJob struct {
	Job slurm.JobID `json:"job,omitempty"`
}

func currentJobCell(home *store.Home) store.Cell[currentJob] {
	return store.NewCell[currentJob](home.System, home.Path("cron", currentJobFolder))
}

// readCurrentJob returns the job that may tick. There is none if the cell is missing or damaged.
func readCurrentJob(home *store.Home) (slurm.JobID, error) {
	v, err := currentJobCell(home).Read()
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, store.ErrDamaged):
		return "", nil
	case err != nil:
		return "", err
	}
	return v.Value.Job, nil
}

// submitHeld queues a held job that ticks after a delay.
func submitHeld(ctx context.Context, a *app.App, r *Record, delay time.Duration) (slurm.JobID, error) {
	// With singleton it also waits for the job before it, which may be staying for its ferries.
	options := slices.Concat([]string{"--job-name=" + r.Name, "--dependency=singleton", fmt.Sprintf("--begin=now+%.0f", delay.Seconds())}, r.Options)
	script := "#!/bin/sh\n#SBATCH " + strings.Join(options, "\n#SBATCH ") + "\nexec " + command(a.Home) + "\n"
	// An install and a running job may both be here at once. The last script stays, to be looked at.
	path := a.Home.Path("cron", "."+a.Home.Nonce()+".tmp")
	if err := a.Home.FS.Create(path, []byte(script), 0o600); err != nil {
		return "", err
	}
	defer func() { _ = a.Home.FS.Rename(path, a.Home.Path("cron", "job.sh")) }()
	// The job gets no more than a crontab's entry would.
	client := *a.Slurm
	client.Env = nil
	for name, value := range r.Env {
		client.Env = append(client.Env, name+"="+value)
	}
	return client.Submit(ctx, path)
}

// liveJobs lists the jobs of that name which have not ended.
func liveJobs(ctx context.Context, a *app.App, name string, near slurm.JobID) ([]slurm.Job, error) {
	if err := Available(a, Job); err != nil {
		return nil, err
	}
	jobs, err := a.Slurm.Queue(ctx, near.Cluster())
	return slices.DeleteFunc(jobs, func(job slurm.Job) bool { return job.Name != name || job.State.Ended() }), err
}

// otherJobs lists the live jobs of that name, but for those to spare.
func otherJobs(ctx context.Context, a *app.App, name string, near slurm.JobID, spare ...string) ([]slurm.JobID, error) {
	jobs, err := liveJobs(ctx, a, name, near)
	if err != nil {
		return nil, err
	}
	var ids []slurm.JobID
	for _, job := range jobs {
		if !slices.Contains(spare, job.ID.Number()) {
			ids = append(ids, job.ID)
		}
	}
	return ids, nil
}

// cancelJobs cancels the jobs that otherJobs lists, and says how many there were.
func cancelJobs(ctx context.Context, a *app.App, name string, near slurm.JobID, spare ...string) (int, error) {
	ids, err := otherJobs(ctx, a, name, near, spare...)
	if err != nil {
		return 0, err
	}
	return len(ids), a.Slurm.Cancel(ctx, ids...)
}

// startChain queues the first job of a new chain, and ends the chain that was there. It calls save
// once Slurm has taken the job, and before that can start. If it fails, the old chain goes on.
func startChain(ctx context.Context, a *app.App, r *Record, save func() error) error {
	if err := errors.Join(Available(a, Job), currentJobCell(a.Home).Init()); err != nil {
		return err
	}
	id, err := submitHeld(ctx, a, r, 0)
	if err != nil {
		return err
	}
	// An interrupt must not leave the held job behind.
	abandon := func(err error) error { return errors.Join(err, a.Slurm.Cancel(context.WithoutCancel(ctx), id)) }
	if err := save(); err != nil {
		return abandon(err)
	}
	replaced, err := setCurrentJob(a.Home, id)
	if err != nil {
		return abandon(err)
	}
	// The old jobs are listed before the new one starts, or its successor would be among them.
	old, oldErr := otherJobs(ctx, a, r.Name, id, id.Number())
	if err := a.Slurm.Release(ctx, id); err != nil {
		if errors.Is(err, slurm.ErrReleaseRefused) {
			err = fmt.Errorf("%w; a chain of jobs needs that, so use --via crontab or --via scrontab", err)
		}
		_, undoErr := setCurrentJob(a.Home, replaced)
		return abandon(errors.Join(err, undoErr))
	}
	if oldErr == nil {
		oldErr = a.Slurm.Cancel(context.WithoutCancel(ctx), old...)
	}
	if oldErr != nil {
		a.Log.Warnf("an earlier job may still be queued, and will do nothing: %v", oldErr)
	}
	return nil
}

// setCurrentJob makes a job the one that may tick, and returns the job that was. It mends a damaged cell.
func setCurrentJob(home *store.Home, id slurm.JobID) (replaced slurm.JobID, err error) {
	cell := currentJobCell(home)
	change := func(current *currentJob) error {
		if current.Job != id { // an update may be tried twice
			replaced = current.Job
		}
		current.Job = id
		return nil
	}
	_, err = cell.Update(change)
	if !errors.Is(err, store.ErrDamaged) {
		return replaced, err
	}
	if err := cell.Reset(); err != nil {
		return "", err
	}
	_, err = cell.Update(change)
	return replaced, err
}

func stopChain(ctx context.Context, a *app.App, r *Record) error {
	last, err := readCurrentJob(a.Home)
	if err != nil {
		return err
	}
	// Asking first keeps the chain whole if Slurm cannot be reached.
	if _, err := liveJobs(ctx, a, r.Name, last); err != nil {
		return err
	}
	if last != "" {
		if _, err := setCurrentJob(a.Home, ""); err != nil {
			return err
		}
	}
	// A job may have queued its successor just as it was cancelled, so look until none is left.
	ctx, cancel := context.WithTimeoutCause(ctx, 2*time.Minute, fmt.Errorf("the job %s is cancelled, but has not ended yet; try again shortly", r.Name))
	defer cancel()
	for pause := 200 * time.Millisecond; ; pause = min(2*pause, 10*time.Second) {
		if n, err := cancelJobs(ctx, a, r.Name, last); n == 0 || err != nil {
			return err
		}
		if err := a.Home.Clock.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

var errReplaced = errors.New("this job has been replaced")

// isCurrentJob reports whether this job is the one that may tick. A stale cache may show an earlier job's number,
// so only a later one is believed at once.
func isCurrentJob(ctx context.Context, home *store.Home) bool {
	own, err := strconv.Atoi(os.Getenv("SLURM_JOB_ID"))
	if err != nil {
		return false
	}
	return app.Patiently(ctx, func() error {
		v, err := currentJobCell(home).Read()
		if err != nil {
			return err
		}
		switch currentID, _ := strconv.Atoi(v.Value.Job.Number()); {
		case currentID < own:
			return fs.ErrNotExist
		case currentID > own:
			return errReplaced
		}
		return nil
	}) == nil
}

// queueSuccessor queues this job's successor. The chain ends if it fails, so it keeps trying until ctx ends.
func queueSuccessor(ctx context.Context, a *app.App, r *Record) error {
	own, cell := os.Getenv("SLURM_JOB_ID"), currentJobCell(a.Home)
	var next slurm.JobID
	unclear := false
	try := func() error {
		var err error
		if next == "" {
			if err := Available(a, Job); err != nil {
				return err
			}
			next, err = submitHeld(ctx, a, r, r.Every)
			if err != nil {
				unclear = unclear || errors.Is(err, slurm.ErrUnclear)
				return err
			}
		}
		_, err = cell.Update(func(current *currentJob) error {
			stillOurs := current.Job.Number() == own || current.Job == next // an earlier try may have landed
			if !stillOurs {
				return errReplaced
			}
			current.Job = next
			return nil
		})
		if err == nil && unclear {
			_, err = cancelJobs(ctx, a, r.Name, next, own, next.Number())
		}
		if err != nil {
			return err
		}
		return a.Slurm.Release(ctx, next)
	}
	for pause := time.Second; ; pause = min(2*pause, time.Minute) {
		err := try()
		if errors.Is(err, errReplaced) && next != "" {
			_ = a.Slurm.Cancel(ctx, next) // it is held, and the next install or remove takes it too
		}
		if err == nil || errors.Is(err, errReplaced) {
			return err
		}
		if a.Home.Clock.Sleep(ctx, pause) != nil {
			return fmt.Errorf("queue the next tick: %w", err)
		}
	}
}
