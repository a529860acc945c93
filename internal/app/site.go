package app

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/executor"
	"github.com/fedsub/fedsub/slurm"
)

// site is how submit last reached Slurm, for ticks whose environment is bare.
type site struct {
	Dir  string `json:"dir"`
	Conf string `json:"conf,omitempty"`
}

func (a *App) site() store.Cell[site] {
	return store.NewCell[site](a.Home.System, a.Home.Path("cache", "site"))
}

// lastSite returns the zero site if no submit has reached Slurm. A read that fails is an error,
// since without the site's SLURM_CONF another cluster might be asked, and know none of the jobs.
func (a *App) lastSite() (site, error) {
	const tries = 3
	var err error
	for range tries {
		var v store.Version[site]
		v, err = a.site().Read()
		neverMade := errors.Is(err, fs.ErrNotExist) && surelyMissing(a.Home.Path("cache", "site"))
		switch {
		case err == nil:
			return *v.Value, nil
		case neverMade && (a.Home.Installation == "" || !surelyMissing(a.Home.Path("cache"))):
			return site{}, nil
		case errors.Is(err, store.ErrDamaged), errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
			return a.siteOfLiveRuns()
		}
	}
	return site{}, err
}

// surelyMissing is false of a path that merely cannot be looked at.
func surelyMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// siteOfLiveRuns finds the site again, in the environment that the newest live run on Slurm froze.
func (a *App) siteOfLiveRuns() (site, error) {
	active, err := a.Home.Active()
	if err != nil {
		return site{}, err
	}
	var newest *store.Run
	for id := range active {
		r, err := a.Home.Run(id)
		if sys.Transient(err) && !errors.Is(err, fs.ErrNotExist) {
			return site{}, err
		}
		if err == nil && r.Spec.Backend == spec.Slurm && (newest == nil || r.Created.After(newest.Created)) {
			newest = r
		}
	}
	if newest == nil {
		return site{}, nil
	}
	env, err := newest.Env()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return site{}, err
	}
	found := site{Conf: executor.Getenv(env, "SLURM_CONF")}
	dirs := filepath.SplitList(executor.Getenv(env, "PATH"))
	if i := slices.IndexFunc(dirs, func(dir string) bool { return filepath.IsAbs(dir) && isProgram(filepath.Join(dir, "sbatch")) }); i >= 0 {
		found.Dir = dirs[i]
	}
	return found, nil
}

// findSlurm returns the client for this machine's Slurm, or says why there is none.
func (a *App) findSlurm() (*slurm.Client, error) {
	client := &slurm.Client{Env: withoutSecrets(os.Environ())}
	onPath, hasConf := hasSbatch(), os.Getenv("SLURM_CONF") != ""
	// An sbatch on a PATH that nobody chose may be of another version than the site's.
	chosen := onPath && os.Getenv("PATH") != barePath
	if chosen && hasConf {
		return client, nil
	}
	last, err := a.lastSite()
	if err != nil {
		return nil, fmt.Errorf("the record of where it is cannot be read: %w", err)
	}
	if !hasConf && last.Conf != "" {
		client.Env = append(client.Env, "SLURM_CONF="+last.Conf)
	}
	remembered := last.Dir != "" && isProgram(filepath.Join(last.Dir, "sbatch"))
	if chosen || onPath && !remembered {
		return client, nil
	}
	if !remembered {
		return nil, errors.New("sbatch is not on PATH")
	}
	if !onPath { // otherwise the folder may hold only a site's wrapper of sbatch
		client.Dir = last.Dir
	}
	client.Env = append(client.Env, "PATH="+last.Dir+":"+os.Getenv("PATH"))
	return client, nil
}

// mendSite writes the site anew if its cell is damaged, or has gone with the whole cache.
func (a *App) mendSite() error {
	names, err := a.Home.FS.List(a.Home.Path("cache"))
	if err == nil && !slices.Contains(names, "site") {
		return nil
	}
	if err == nil {
		_, err = a.site().Inspect()
	}
	if !errors.Is(err, store.ErrDamaged) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	found, err := a.siteOfLiveRuns()
	if err != nil {
		return err
	}
	return a.site().Replace(&found)
}

func (a *App) rememberSite() error {
	sbatch, err := exec.LookPath("sbatch")
	if err != nil {
		return nil // then the record is what found it
	}
	if err := a.site().Init(); err != nil {
		return err
	}
	_, err = a.site().Update(func(s *site) error {
		s.Dir = filepath.Dir(sbatch)
		s.Conf = executor.Getenv(a.Slurm.Env, "SLURM_CONF")
		return nil
	})
	return err
}
