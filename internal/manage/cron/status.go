package cron

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/slurm"
	"github.com/fedsub/fedsub/vast"
)

// Problem is something wrong with unattended ticks.
type Problem struct {
	What string `json:"problem"`
	Fix  string `json:"fix"`
}

func (p Problem) String() string { return p.What + "; " + p.Fix }

// Status is what `cron status --json` prints.
type Status struct {
	Installed bool    `json:"installed"`
	Via       string  `json:"via,omitempty"`
	Every     float64 `json:"every_seconds,omitempty"`
	Host      string  `json:"host,omitempty"`
	// NextJob is the queued job, for the way that has one.
	NextJob  string `json:"next_job,omitempty"`
	LastTick *Pass  `json:"last_tick"`
	// Stopped means that no further tick will come.
	Stopped  bool      `json:"stopped"`
	Problems []Problem `json:"problems"`
}

const reinstall = "run `fedsub cron install`"

// NodeTest is the command that tests the compute nodes.
const NodeTest = "`fedsub doctor --submit`"

// Inspect checks the record against the table or the queue, and against the ticks that have come.
// nodeTest is what its advice calls the way to test the compute nodes, usually NodeTest.
func Inspect(ctx context.Context, a *app.App, nodeTest string) (*Status, error) {
	s := &Status{Problems: []Problem{}}
	r, err := Read(a.Home.Dir)
	if r == nil {
		return s, err
	}
	s.Installed, s.Via, s.Every, s.Host = true, r.Via, r.Every.Seconds(), r.Host
	switch {
	case r.Via == Job:
		s.checkChain(ctx, a, r, nodeTest)
	case r.Via == Scrontab || r.Host == a.Home.Self.Host: // another host's crontab is out of sight
		s.checkEntry(ctx, r)
	}
	s.checkProgram(a.Home, r)
	s.checkTicks(a.Home, r)
	s.Problems = append(s.Problems, r.Unfit(a)...)
	return s, nil
}

func (s *Status) report(fix, format string, args ...any) {
	s.Problems = append(s.Problems, Problem{fmt.Sprintf(format, args...), fix})
}

// unknown is the problem of a question that a failed read or query has left open.
func unknown(question string, err error) Problem {
	return Problem{fmt.Sprintf("cannot tell %s: %v", question, err), "try again later"}
}

func (s *Status) checkChain(ctx context.Context, a *app.App, r *Record, nodeTest string) {
	var jobs []slurm.Job
	currentID, err := readCurrentJob(a.Home)
	if err == nil {
		jobs, err = liveJobs(ctx, a, r.Name, currentID)
	}
	if err != nil {
		s.Problems = append(s.Problems, unknown("whether the next job is queued", err))
		return
	}
	// A held job with no running one to release it waits for ever.
	canStart := func(job slurm.Job) bool { return !strings.HasPrefix(job.Reason, "JobHeld") }
	if slices.ContainsFunc(jobs, canStart) {
		s.NextJob = currentID.Number()
		return
	}
	s.Stopped = true
	s.report(reinstall+"; "+nodeTest+" tests the nodes", "no job is waiting to tick: it was cancelled, or could not queue its successor")
}

func (s *Status) checkEntry(ctx context.Context, r *Record) {
	text, err := table(r.Via).read(ctx)
	switch {
	case err != nil:
		s.Problems = append(s.Problems, unknown("whether the entry is there", err))
	case !enabled(text, r.Name):
		s.Stopped = true
		s.report(reinstall, "the entry in the %s has been deleted or disabled", r.Via)
	}
}

func (s *Status) checkProgram(home *store.Home, r *Record) {
	_, err := os.Stat(program(home))
	build, buildErr := app.BuildName()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		s.Stopped = true
		s.report(reinstall, "the program that ticks is missing: %v", err)
	case err != nil:
		s.Problems = append(s.Problems, unknown("whether the program that ticks is there", err))
	case buildErr == nil && build != r.Build:
		s.report(reinstall, "ticks run another build of fedsub than this one")
	}
}

func (s *Status) checkTicks(home *store.Home, r *Record) {
	last, err := lastTick(home)
	if err != nil {
		s.Problems = append(s.Problems, unknown("when the last tick came", err))
		return
	}
	s.LastTick = last
	failedSinceInstall := last != nil && last.Error != "" && last.Time.After(r.Installed)
	if failedSinceInstall {
		s.report("`fedsub tick` shows whether it still does", "the last tick failed: %s", last.Error)
	}
	if !s.Stopped {
		_ = home.Sync() // without it, this host's clock has to do
		s.Problems = append(s.Problems, r.overdue(last, home.Now())...)
	}
}

// Overdue says if ticks are installed and have stopped coming. It only reads files.
func Overdue(a *app.App) []Problem {
	r, err := Read(a.Home.Dir)
	if err != nil {
		return []Problem{{"cannot tell whether ticks are installed: " + err.Error(), "keep `fedsub wait` running until that is mended"}}
	}
	if r == nil {
		return nil
	}
	last, err := lastTick(a.Home)
	if err != nil {
		return []Problem{unknown("when the last tick came", err)}
	}
	_ = a.Home.Sync() // without it, this host's clock has to do
	return r.overdue(last, a.Home.Now())
}

func (r *Record) overdue(last *Pass, now time.Time) []Problem {
	silence := now.Sub(r.Installed)
	if last != nil {
		silence = min(silence, now.Sub(last.Time))
	}
	if silence <= 2*r.Every+2*time.Minute {
		return nil
	}
	fix := "check that the cron daemon runs on " + r.Host + ", or try `fedsub cron install --via job`"
	if r.OnCluster() {
		fix = "`squeue --me` says if and why the job " + r.Name + " waits; try `fedsub cron install --set slurm.partition=NAME`"
	}
	return []Problem{{fmt.Sprintf("no tick has come for %v", silence.Round(time.Minute)), fix}}
}

// Unfit says why the installed ticks could not look after rentals, if there may be any. It asks no server.
func Unfit(a *app.App) []Problem {
	r, _ := Read(a.Home.Dir) // Overdue reports a record that cannot be read
	if r == nil {
		return nil
	}
	return r.Unfit(a)
}

// Vast returns the address and the key that ticks will have.
func (r *Record) Vast() (address, key string) {
	key, _ = vast.FindKey(r.getenv)
	return cmp.Or(r.Env["VAST_URL"], vast.DefaultURL), key
}

// Unfit says why ticks with this record could not look after rentals. It need not be installed yet.
func (r *Record) Unfit(a *app.App) (problems []Problem) {
	own, _ := vast.FindKey(os.Getenv)
	address, key := r.Vast()
	if own == "" && key == "" {
		renting, err := Renting(a.Home)
		if err != nil {
			return []Problem{{err.Error(), "`fedsub list` shows the runs that cannot be read"}}
		}
		if !renting {
			return nil
		}
	}
	const save = `(umask 077; mkdir -p "${XDG_CONFIG_HOME:-$HOME/.config}/vastai"; printenv VAST_API_KEY >"${XDG_CONFIG_HOME:-$HOME/.config}/vastai/vast_api_key")`
	switch {
	case address != app.VastURL():
		problems = append(problems, Problem{"ticks use another VAST_URL than this shell", reinstall + " with the right one set"})
	case key == "":
		problems = append(problems, Problem{"ticks will have no vast.ai key, as they do not get VAST_API_KEY", "with that set, save it where they look: " + save})
	case own != "" && key != own:
		problems = append(problems, Problem{"ticks will use another vast.ai key than this shell", "if this one is right, save it: " + save})
	}
	// Two ticks may then be missed before a rental destroys itself.
	if lease := a.Config.Vast.Lease.D(); r.Every > lease/3 {
		problems = append(problems, Problem{
			fmt.Sprintf("a tick every %v is too seldom for a vast.lease of %v", Period(r.Every), Period(lease)),
			fmt.Sprintf("tick at least three times in a lease: lower --every, or raise vast.lease to %v", Period(3*r.Every)),
		})
	}
	return problems
}
