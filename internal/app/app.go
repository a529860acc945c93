// Package app puts fedsub together on a real machine: the home, the configuration, the backends
// that this process can reach, and the tick that uses them.
package app

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/executor"
	"github.com/fedsub/fedsub/internal/gpu"
	"github.com/fedsub/fedsub/internal/remote"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/slurm"
	"github.com/fedsub/fedsub/vast"
)

// App is fedsub as one process has it.
type App struct {
	*control.Controller
	Defaults spec.Defaults
	// Slurm and Vast are nil where there is no sbatch, or no key.
	Slurm *slurm.Client
	Vast  *vast.Client
}

// HomeDir returns the folder of the state.
func HomeDir() (string, error) {
	if dir := os.Getenv("FEDSUB_HOME"); dir != "" {
		return filepath.Abs(dir)
	}
	home := os.Getenv("HOME")
	if home == "" {
		return "", fmt.Errorf("neither FEDSUB_HOME nor HOME is set; set one")
	}
	return filepath.Join(home, ".local", "state", "fedsub"), nil
}

// FillEnvironment supplies what cron and `env -i` leave out.
func FillEnvironment() {
	if os.Getenv("PATH") == "" {
		_ = os.Setenv("PATH", "/usr/local/bin:/usr/bin:/bin")
	}
	if os.Getenv("HOME") == "" {
		if account, err := user.Current(); err == nil {
			_ = os.Setenv("HOME", account.HomeDir)
		}
	}
}

// Open reads the configuration and opens the user's home. Only with create does it write anything.
func Open(log logrus.FieldLogger, create bool) (*App, error) {
	config, defaults, err := spec.LoadConfig(os.Getenv)
	if err != nil {
		return nil, err
	}
	dir, err := HomeDir()
	if err != nil {
		return nil, err
	}
	open := store.Open
	if create {
		open = store.Create
	}
	home, err := open(sys.Real(), dir)
	if err != nil {
		return nil, err
	}
	a := assemble(home, config, log, true)
	a.Defaults = defaults
	return a, nil
}

// OpenRun opens a run for one of its own processes, which may be on a host that is slow to see its
// files or lacks the configuration. Only with remote may its ticks reach hosts and rentals.
func OpenRun(ctx context.Context, log logrus.FieldLogger, dir, id string, remote bool) (*App, *store.Run, error) {
	var r *store.Run
	err := Patiently(ctx, func() error {
		home, err := store.Open(sys.Real(), dir)
		if err == nil && home.Installation == "" {
			err = fmt.Errorf("%s: %w; compute nodes must see FEDSUB_HOME", dir, os.ErrNotExist)
		}
		if err == nil {
			r, err = home.Run(id)
		}
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	config := r.Config
	if _, err := os.Stat(r.ConfigPath); err == nil {
		getenv := func(name string) string {
			if name == "FEDSUB_CONFIG" {
				return r.ConfigPath
			}
			return os.Getenv(name)
		}
		if loaded, _, err := spec.LoadConfig(getenv); err == nil {
			config = loaded
		}
	}
	return assemble(r.Home, config, log, remote), r, nil
}

// Patiently repeats a read for as long as a shared filesystem may take to show a new file.
func Patiently(ctx context.Context, read func() error) error {
	const staleFor = 75 * time.Second
	for start := time.Now(); ; {
		err := read()
		if !sys.Late(err) || time.Since(start) > staleFor {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(sys.Backoff(time.Since(start), 20*time.Millisecond)):
		}
	}
}

func assemble(home *store.Home, config spec.Config, log logrus.FieldLogger, reachRemote bool) *App {
	a := &App{Controller: &control.Controller{
		Home: home, Config: config, Weights: round.Files{}, Log: log, User: userName(), LocalGPUs: localGPUs(),
		Backends: map[string]backend.Backend{spec.Local: backend.Local{Env: withoutSecrets(os.Environ())}},
		Absent:   map[string]string{},
	}}
	a.Notify = func(r *store.Run) { a.notify(r, !reachRemote) }
	if a.Slurm = a.findSlurm(); a.Slurm != nil {
		cluster := backend.Slurm{Home: home, Client: *a.Slurm}
		a.Backends[spec.Slurm], a.Cluster = cluster, cluster
	} else if reachRemote {
		a.Absent[spec.Slurm] = "Slurm cannot be reached: sbatch is not on PATH"
	}
	if !reachRemote {
		return a
	}
	ferries := backend.Ferries{Config: config, Env: os.Environ()}
	a.Backends[spec.SSH] = backend.Hosts{Ferries: ferries}
	if address := strings.TrimRight(VastURL(), "/"); address != vast.DefaultURL {
		a.MarketURL = address
	}
	key, _ := vast.FindKey(os.Getenv)
	if key == "" {
		a.Absent[spec.Vast] = "there is no vast.ai key: set VAST_API_KEY, or put it in ~/.config/vastai/vast_api_key"
		return a
	}
	a.Vast = vast.New(VastURL(), key)
	if isLoopback(VastURL()) {
		a.Vast.Pace = min(1, config.Vast.PollInterval.D().Seconds()/30) // a rehearsal may run faster than life
	}
	market := backend.Vast{Ferries: ferries, Home: home, Client: a.Vast, URL: VastURL(), Key: func() (string, error) {
		if err := store.MkdirAll(home.FS, home.Path("ssh")); err != nil {
			return "", err
		}
		return remote.EnsureKey(home.Path("ssh", "key"))
	}}
	a.Backends[spec.Vast], a.Market = market, market
	return a
}

// VastURL is the address of vast's API.
func VastURL() string {
	if address := os.Getenv("VAST_URL"); address != "" {
		return address
	}
	return vast.DefaultURL
}

func isLoopback(address string) bool {
	u, err := url.Parse(address)
	return err == nil && (u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback())
}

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

// withoutSecrets drops the vast key, under whatever name.
func withoutSecrets(env []string) []string {
	key, _ := vast.FindKey(os.Getenv)
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, value, _ := strings.Cut(entry, "=")
		return name == "VAST_API_KEY" || key != "" && (value == key || len(key) >= 16 && strings.Contains(value, key))
	})
}

// userName does not use os/user, which in a static binary cannot see accounts in LDAP.
func userName() string {
	for _, name := range []string{"USER", "LOGNAME"} {
		if value := os.Getenv(name); value != "" {
			return value
		}
	}
	return "user " + strconv.Itoa(os.Getuid())
}

// localGPUs finds the cards that a run may use: those that its submitter could see.
func localGPUs() func(*store.Run) []string {
	var known sync.Map
	return func(r *store.Run) []string {
		env, err := r.Env()
		if err != nil {
			env = os.Environ() // the run is only being tried out
		}
		for _, entry := range slices.Backward(env) {
			if visible, ok := strings.CutPrefix(entry, "CUDA_VISIBLE_DEVICES="); ok {
				return slices.DeleteFunc(strings.Split(visible, ","), func(id string) bool { return id == "" || id == "-1" })
			}
		}
		path := executor.Getenv(env, "PATH")
		if ids, ok := known.Load(path); ok {
			return ids.([]string)
		}
		cards, _ := gpu.List(context.Background(), env)
		var ids []string
		for _, card := range cards {
			ids = append(ids, strconv.Itoa(card.Index))
		}
		known.Store(path, ids)
		return ids
	}
}

// notify delivers in a process of its own, so that a slow webhook never holds up a tick. An agent
// does give it a moment, since Slurm ends that process with the job.
func (a *App) notify(r *store.Run, inJob bool) {
	p, err := sys.Detach([]string{r.Agent(), "notify", a.Home.Dir, r.ID}, withoutSecrets(os.Environ()), r.Path("notify.log"))
	if err != nil {
		a.Log.WithError(err).Warnf("run %s: cannot send its notices", r.ID)
		return
	}
	for start := time.Now(); inJob && r.Spec.Backend == spec.Slurm && !a.Home.Gone(p) && time.Since(start) < 5*time.Second; {
		time.Sleep(20 * time.Millisecond)
	}
}
