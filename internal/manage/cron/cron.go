// Package cron arranges for ticks while nobody is logged in: through crontab, through scrontab, or
// through a Slurm job that queues its own successor.
//
// Each way starts `HOME/cron/fedsub cron tick HOME`, and that finds all else in HOME/cron.json.
// So an entry is short, holds no secret, and does nothing once the record is gone.
package cron

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// The ways to have ticks.
const (
	Crontab  = "crontab"
	Scrontab = "scrontab"
	Job      = "job"
)

// Ways lists them, the least burden on the cluster first.
var Ways = []string{Crontab, Scrontab, Job}

// Record is what was installed.
type Record struct {
	Via   string        `json:"via"`
	Every time.Duration `json:"every"`
	// Name marks this home's lines in a table, and its jobs.
	Name      string    `json:"name"`
	Host      string    `json:"host"` // a crontab belongs to one login node
	Installed time.Time `json:"installed"`
	Build     string    `json:"build"`
	// Env is what ticks add to their bare environment.
	Env map[string]string `json:"env"`
	// Options are those of sbatch, for the ways that go through Slurm.
	Options []string `json:"options,omitempty"`
	// Set holds the user's --set flags. Options come from these and the configuration's defaults.
	Set []string `json:"set,omitempty"`
}

// OnCluster reports whether ticks run on compute nodes.
func (r *Record) OnCluster() bool { return r.Via != Crontab }

func (r *Record) getenv(name string) string { return r.Env[name] }

// Read returns the record of a home, or nil if nothing is installed.
func Read(home string) (*Record, error) {
	path := filepath.Join(home, "cron.json")
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var r Record
	if json.Unmarshal(data, &r) != nil || !r.valid() {
		return nil, fmt.Errorf("%s is %w; run `fedsub cron install` again", path, store.ErrDamaged)
	}
	return &r, nil
}

func (r *Record) valid() bool {
	return slices.Contains(Ways, r.Via) && r.Every > 0 && strings.HasPrefix(r.Name, namePrefix)
}

const namePrefix = "fedsub-cron-"

// previous returns the record that is about to be replaced or removed, if one can be read, and the
// name of the home's entries. That follows from the path, so an entry that outlived its home is found.
func previous(home *store.Home) (old *Record, name string, err error) {
	old, err = Read(home.Dir)
	if err != nil && !errors.Is(err, store.ErrDamaged) {
		return nil, "", err
	}
	return old, fmt.Sprintf("%s%016x", namePrefix, xxh3.HashString(resolve(home.Dir))), nil
}

// resolve follows the links in as much of a path as exists.
func resolve(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	} else if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolve(parent), filepath.Base(path))
	}
	return path
}

// Plan returns the record that Install would make from this process's surroundings.
func Plan(a *app.App, via string, every time.Duration, site spec.SlurmOptions) (*Record, error) {
	r := &Record{Via: via, Every: every, Host: a.Home.Self.Host, Env: environment(os.Getenv)}
	r.Env["FEDSUB_HOME"] = a.Home.Dir
	var err error
	if via != Job {
		_, err = schedule(every)
	} else if least := a.Config.Slurm.PollInterval.D(); every < least {
		err = fmt.Errorf("a job every %v would only load the scheduler; use at least slurm.poll_interval, %v", Period(every), Period(least))
	}
	if err == nil && r.OnCluster() {
		r.Options, err = jobOptions(site)
	}
	return r, err
}

// environment picks what a tick needs, with absolute paths. The vast key is never among it.
func environment(getenv func(string) string) map[string]string {
	env := map[string]string{"FEDSUB_CONFIG": spec.ConfigPath(getenv)}
	for _, name := range []string{
		"HOME", "USER", "LOGNAME", "XDG_CONFIG_HOME", "SLURM_CONF_SERVER", "VAST_URL",
		"HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy", "SSL_CERT_DIR",
	} {
		env[name] = getenv(name)
	}
	for _, name := range []string{"SLURM_CONF", "SSL_CERT_FILE", "RAY_AUTH_TOKEN_PATH"} {
		if path := getenv(name); path != "" {
			env[name], _ = filepath.Abs(path)
		}
	}
	for _, name := range []string{"PATH", "LD_LIBRARY_PATH"} {
		dirs := slices.DeleteFunc(filepath.SplitList(getenv(name)), func(dir string) bool { return !filepath.IsAbs(dir) })
		env[name] = strings.Join(dirs, string(filepath.ListSeparator))
	}
	for name, value := range env {
		if value == "" {
			delete(env, name)
		}
	}
	return env
}

// program is the copy of fedsub that ticks run. The user's own may be moved or deleted, or be out
// of sight of compute nodes.
func program(home *store.Home) string { return home.Path("cron", "fedsub") }

// command is the shell line of a tick.
func command(home *store.Home) string {
	return quote(program(home)) + " cron tick " + quote(home.Dir)
}

// Install puts a planned record into effect, in place of whatever this home had. If it fails, what
// was there goes on.
func Install(ctx context.Context, a *app.App, r *Record) error {
	home := a.Home
	if strings.ContainsAny(home.Dir, "\n\r") {
		return fmt.Errorf("a cron entry cannot hold the line break in %q; set FEDSUB_HOME to another folder", home.Dir)
	}
	return exclusively(ctx, a, func() error {
		old, name, err := previous(home)
		if err != nil {
			return err
		}
		r.Build, err = a.Install()
		if err != nil {
			return err
		}
		staged := home.Path("cron", "."+home.Nonce()+".tmp")
		defer os.Remove(staged) // a rename onto the same file leaves it
		if err := os.Link(home.Path("bin", r.Build, "fedsub"), staged); err != nil {
			return err
		}
		if err := os.Rename(staged, program(home)); err != nil {
			return err
		}
		r.Name, r.Installed = name, home.Now()
		if err := putInEffect(ctx, a, r, old); err != nil {
			return err
		}
		leftBehind := old != nil && (old.Via != r.Via || old.Name != name) // the same entry is replaced in place
		if leftBehind {
			if err := withdraw(ctx, a, old); err != nil {
				a.Log.Warnf("the earlier %s is still there: %v", old.Via, err)
			}
		}
		if old != nil && old.Via == Crontab && old.Host != r.Host {
			a.Log.Warnf("the crontab of %s has an entry too; `crontab -e` there deletes the line with %s", old.Host, old.Name)
		}
		return nil
	})
}

// putInEffect makes the entry or the job of a record, and saves the record. That is saved only once
// crontab or Slurm has accepted, since a tick that is under way acts on it.
func putInEffect(ctx context.Context, a *app.App, r, old *Record) error {
	home, saved := a.Home, false
	save := func() error {
		saved = true // a write that fails may still have landed
		return writeJSON(home, home.Path("cron.json"), r)
	}
	if r.Via != Job {
		if err := table(r.Via).put(ctx, r.Name, entry(r, command(home))); err != nil {
			return err
		}
		return save()
	}
	err := startChain(ctx, a, r, save)
	switch {
	case err == nil || !saved:
		return err
	case old == nil:
		return errors.Join(err, home.FS.Remove(home.Path("cron.json")))
	}
	return errors.Join(err, writeJSON(home, home.Path("cron.json"), old))
}

// Remove undoes Install, and returns what was installed, if anything.
func Remove(ctx context.Context, a *app.App) (old *Record, err error) {
	remove := func() error {
		var name string
		old, name, err = previous(a.Home)
		if err != nil {
			return err
		}
		if old != nil {
			if err := withdraw(ctx, a, old); err != nil {
				return err
			}
		}
		// An entry may have outlived its record. A way that is not available here cannot have one.
		for _, via := range Ways {
			if old == nil && Available(a, via) == nil {
				_ = withdraw(ctx, a, &Record{Via: via, Name: name})
			}
		}
		if err := a.Home.FS.Remove(a.Home.Path("cron.json")); err != nil {
			return err
		}
		if old != nil && old.Via == Crontab && old.Host != a.Home.Self.Host {
			a.Log.Warnf("the entry in the crontab of %s now does nothing; `fedsub cron remove` there deletes it", old.Host)
			return nil
		}
		return a.Home.FS.Remove(program(a.Home))
	}
	if a.Home.Installation == "" {
		err = remove()
	} else {
		err = exclusively(ctx, a, remove)
	}
	return old, err
}

func withdraw(ctx context.Context, a *app.App, r *Record) error {
	if r.Via == Job {
		return stopChain(ctx, a, r)
	}
	return table(r.Via).put(ctx, r.Name, nil)
}

// Available says why a way cannot be used here. It only looks for the program, and tries nothing.
func Available(a *app.App, via string) error {
	if via != Job {
		return table(via).find()
	} else if a.Slurm == nil {
		return errors.New("sbatch is not on PATH")
	}
	return nil
}

func exclusively(ctx context.Context, a *app.App, f func() error) (err error) {
	if err := store.MkdirAll(a.Home.FS, a.Home.Path("cron")); err != nil {
		return err
	}
	_ = a.Home.Sync() // without it, this host's clock has to do
	lock := store.NewLock[struct{}](a.Home.System, a.Home.Path("cron"), "lock", false)
	lock.User = a.User
	if lockErr := lock.Hold(ctx, 2*time.Minute, func(*struct{}) { err = f() }); lockErr != nil {
		return lockErr
	}
	return err
}

func writeJSON(home *store.Home, path string, value any) error {
	data, err := json.MarshalIndent(value, "", " ")
	if err != nil {
		return err
	}
	return replace(home.System, path, data)
}

func replace(s sys.System, path string, data []byte) error {
	staged := filepath.Join(filepath.Dir(path), "."+s.Nonce()+".tmp")
	if err := s.FS.Create(staged, data, 0o600); err != nil {
		return err
	}
	if err := s.FS.Rename(staged, path); err != nil {
		return errors.Join(err, s.FS.Remove(staged))
	}
	return s.FS.SyncDir(filepath.Dir(path))
}
