package backend_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/backendtest"
	"github.com/fedsub/fedsub/internal/backend/host"
	"github.com/fedsub/fedsub/internal/backend/local"
	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/offer"
	"github.com/fedsub/fedsub/internal/backend/rental/vastai"
	slurmbackend "github.com/fedsub/fedsub/internal/backend/slurm"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/slurm"
	"github.com/fedsub/fedsub/vast"
	"github.com/fedsub/fedsub/vast/vasttest"
)

// standIn takes the place of `fedsub agent|ferry HOME RUN JOB`. It says that it has started, and
// stays until its home is deleted.
const standIn = `#!/bin/sh
: > "$2/working.$4"
while [ -e "$2/working.$4" ]; do sleep 0.2; done
`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// subject makes a home with one run in it.
func subject(t *testing.T, kind string) backendtest.Subject {
	dir := t.TempDir()
	home, err := store.Create(sys.Real(), filepath.Join(dir, "home"))
	must(t, err)
	specs, err := spec.Parse("job.yaml", []byte("{command: work, count: 2, time: 10m, burst: {budget: 1}}"), dir, spec.Options{})
	must(t, err)
	r := &store.Run{Run: record.Run{ID: home.NewID("contract"), Spec: specs[0], Build: "test", Config: spec.DefaultConfig()}}
	must(t, home.Add(r, nil, func(*record.State) error { return nil }))
	must(t, os.MkdirAll(filepath.Dir(r.Agent()), 0o700))
	must(t, os.WriteFile(r.Agent(), []byte(standIn), 0o700))
	t.Cleanup(func() { _ = os.Rename(home.Dir, home.Dir+".over") }) // so that a late start adds no file
	return backendtest.Subject{Kind: kind, Run: r, Held: kind != spec.Local, Working: func(job *record.Job) bool {
		_, err := os.Stat(home.Path(fmt.Sprint("working.", job.N)))
		return err == nil
	}}
}

func TestLocal(t *testing.T) {
	backendtest.Run(t, func(t *testing.T) backendtest.Subject {
		s := subject(t, spec.Local)
		s.Backend = local.Backend{Env: os.Environ()}
		s.Refusals = map[error]func(*record.Job) func(){
			backend.ErrLater: func(job *record.Job) func() {
				must(t, os.WriteFile(s.Run.JobPath(job.N), nil, 0o600)) // in the way of its folder
				return func() {}
			},
			backend.ErrRefused: func(*record.Job) func() {
				must(t, os.Chmod(s.Run.Agent(), 0o600))
				return func() {}
			},
		}
		return s
	})
}

func TestHosts(t *testing.T) {
	backendtest.Run(t, func(t *testing.T) backendtest.Subject {
		s, slot := subject(t, spec.SSH), 0
		s.Backend = host.Backend{Ferries: backend.Ferries{Config: s.Run.Config, Env: os.Environ()}}
		s.Offer = func() record.Remote { slot++; return record.Remote{Host: "box", Slot: slot} }
		s.Leave = func(job *record.Job) { job.Remote.Over = true }
		return s
	})
}

func TestVast(t *testing.T) {
	backendtest.Run(t, func(t *testing.T) backendtest.Subject {
		t.Parallel() // its retries pause
		server, err := vasttest.Start(vasttest.Config{})
		must(t, err)
		t.Cleanup(func() { _ = server.Close() })
		client := vast.New(server.URL, server.Key)
		client.Pace = 0
		s := subject(t, spec.Vast)
		market := rental.Backend{
			Ferries: backend.Ferries{Config: s.Run.Config, Env: os.Environ()}, Home: s.Run.Home, Provider: vastai.Provider{Client: client, URL: server.URL},
			Key: func() (string, error) { return "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA== test", nil },
		}
		s.Backend = market
		s.Offer = func() record.Remote {
			offers, err := market.Provider.Search(t.Context(), offer.Query{GPUs: 1})
			must(t, err)
			return record.Remote{Offer: offers[0].ID}
		}
		s.Foreign = func(name string) func() bool {
			id := server.AddForeign(name)
			return func() bool {
				for _, instance := range server.Instances() {
					if instance.ID == id {
						return true
					}
				}
				return false
			}
		}
		s.Outage = func() func() {
			server.Inject(vasttest.List, vasttest.Unavailable, vasttest.Always)
			server.Inject(vasttest.Destroy, vasttest.Unavailable, vasttest.Always)
			return server.Heal
		}
		create := func(fault vasttest.Fault) func(*record.Job) func() {
			return func(*record.Job) func() {
				server.Inject(vasttest.Create, fault, vasttest.Always)
				return server.Heal
			}
		}
		s.LoseAnswer = func() func() { return create(vasttest.GatewayAfter)(nil) }
		s.Refusals = map[error]func(*record.Job) func(){
			backend.ErrLater: create(vasttest.BadKey401), backend.ErrTaken: create(vasttest.OfferGone), backend.ErrRefused: create(vasttest.NoCredit),
		}
		return s
	})
}

func TestSlurm(t *testing.T) {
	cluster := lab.Start(t, "MessageTimeout=3")
	backendtest.Run(t, func(t *testing.T) backendtest.Subject {
		s := subject(t, spec.Slurm)
		s.Backend = slurmbackend.Backend{Home: s.Run.Home, Client: slurm.Client{Env: append(os.Environ(), cluster.Env()...), Timeout: time.Minute}}
		t.Cleanup(func() { cluster.Run(t, "scancel", "--user", strconv.Itoa(os.Getuid())) })
		s.Foreign = func(name string) func() bool {
			id := cluster.Run(t, "sbatch", "--parsable", "--hold", "--job-name", name, "--wrap", "true")
			return func() bool {
				return strings.Contains(cluster.Run(t, "squeue", "-h", "-t", "all", "-o", "%T", "-j", id), "PENDING")
			}
		}
		s.Outage = func() func() {
			cluster.StopCtl(t)
			return func() { cluster.StartCtl(t) }
		}
		s.LoseAnswer = func() func() {
			cluster.Freeze(t)
			return func() { cluster.Thaw(t) }
		}
		s.Refusals = map[error]func(*record.Job) func(){
			backend.ErrLater: func(*record.Job) func() { return s.Outage() },
			backend.ErrRefused: func(*record.Job) func() {
				s.Run.Spec.Groups[0].Slurm.Partition = "nowhere"
				return func() {}
			},
		}
		return s
	})
}
