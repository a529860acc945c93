package app

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/fedsub/fedsub/internal/store"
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

func (a *App) findSlurm() *slurm.Client {
	client := &slurm.Client{Env: withoutSecrets(os.Environ())}
	var last site
	if v, err := a.site().Read(); err == nil {
		last = *v.Value
	}
	if os.Getenv("SLURM_CONF") == "" && last.Conf != "" {
		client.Env = append(client.Env, "SLURM_CONF="+last.Conf)
	}
	if _, err := exec.LookPath("sbatch"); err == nil {
		return client
	}
	if _, err := os.Stat(filepath.Join(last.Dir, "sbatch")); err != nil || last.Dir == "" {
		return nil
	}
	client.Dir, client.Env = last.Dir, append(client.Env, "PATH="+last.Dir+":"+os.Getenv("PATH"))
	return client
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
		s.Dir, s.Conf = filepath.Dir(sbatch), executor.Getenv(a.Slurm.Env, "SLURM_CONF")
		return nil
	})
	return err
}
