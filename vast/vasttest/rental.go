package vasttest

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/fedsub/fedsub/vast/vasttest/machine"
)

const firstInstance = 9001

// An Instance is the truth about a rental, whatever the API has been made to say.
type Instance struct {
	ID, Offer     int64
	Label         string
	Status        string // vast's actual_status; empty for null
	Foreign       bool   // made by AddForeign
	Created       time.Time
	Destroyed     time.Time // zero while it exists
	SelfDestroyed bool      // with its own key
	Cost          float64   // US dollars so far
	// Machine is nil until the instance has started, and without Config.Machines.
	Machine *machine.Machine
}

// A rental's fields belong to Server.mu.
type rental struct {
	Instance
	offer                   Offer
	key                     string
	image, runtype, onstart string
	env                     map[string]string
	diskGB, price           float64
	bid                     bool
	sshKeys                 []string
	flaw                    Flaw
	stopped                 bool   // by a request, a low bid or lack of credit
	loaded, up              bool   // its image has been pulled; its container has started since the last stop
	failure                 string // why its machine did not start
	denied                  bool   // its image is private, and its login wrong
	daemonLog               string // the host's log, if that was the last one requested

	billedTo       time.Time
	received, sent int64 // bytes already billed
	trafficCost    float64

	powering sync.Mutex // held while its machine is started or stopped, without Server.mu
}

func (r *rental) exists() bool { return r.Destroyed.IsZero() }

type status struct{ actual, intended, message string }

func (r *rental) status() status {
	success := "success, running " + r.image + "/ssh"
	switch {
	case !r.exists():
		return status{}
	case r.denied:
		return status{"loading", "stopped", "Error response from daemon: pull access denied for " + r.image + ", repository does not exist or may require 'docker login'"}
	case r.flaw == BadImage:
		return status{"loading", "stopped", "Error response from daemon: manifest for " + r.image + " not found"}
	case r.flaw == CannotStart || r.failure != "":
		return status{"created", "running", "Error response from daemon: OCI runtime create failed: " + cmp.Or(r.failure, "unknown")}
	case r.stopped && !r.loaded || r.flaw == BornStopped:
		return status{"loading", "stopped", ""}
	case r.stopped || r.flaw == Outbid:
		return status{"exited", "stopped", success}
	}
	if actual, ended := map[Flaw]string{OutbidWaiting: "stopped", Exited: "exited", Frozen: "frozen", Offline: "offline", Unknown: "unknown"}[r.flaw]; ended {
		return status{actual, "running", success}
	}
	if r.up && r.flaw != NeverBoots {
		return status{"running", "running", success}
	}
	return status{"loading", "running", "0a1b2c3d4e5f: Download complete\n"}
}

// shouldRun reports whether nothing keeps the container from running.
func (r *rental) shouldRun() bool {
	now := r.status()
	return r.loaded && r.flaw != NeverBoots && now.intended == "running" && (now.actual == "running" || now.actual == "loading")
}

func (s *Server) find(id int64) *rental {
	if id < firstInstance || id >= firstInstance+int64(len(s.rentals)) {
		return nil
	}
	return s.rentals[id-firstInstance]
}

func (s *Server) add(r *rental) *rental {
	r.ID, r.key = firstInstance+int64(len(s.rentals)), "instance-"+rand.Text()
	r.Created = s.config.Now()
	r.billedTo = r.Created
	s.rentals = append(s.rentals, r)
	return r
}

// AddForeign adds a running instance that someone else on the account made, and returns its id. It has
// no machine, takes no offer and is left out of Spent.
func (s *Server) AddForeign(label string) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := &rental{Instance: Instance{Label: label, Foreign: true}, image: "example/notebook", runtype: "ssh_proxy", diskGB: 10, loaded: true, up: true}
	r.offer.complete(1000)
	r.price = r.offer.Price
	return s.add(r).ID
}

// History returns every instance there has been, oldest first.
func (s *Server) History() []Instance {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settle()
	instances := make([]Instance, len(s.rentals))
	for i, r := range s.rentals {
		instances[i] = r.Instance
		instances[i].Status = r.status().actual
	}
	return instances
}

// Instances returns those that have not been destroyed, foreign ones included.
func (s *Server) Instances() []Instance {
	return slices.DeleteFunc(s.History(), func(i Instance) bool { return !i.Destroyed.IsZero() })
}

// Spent returns the meter: US dollars for GPUs, disk and traffic so far.
func (s *Server) Spent() float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settle()
	return s.spent()
}

func (s *Server) spent() (dollars float64) {
	for _, r := range s.rentals {
		dollars += r.Cost
	}
	return dollars
}

// settle bills up to now. It must precede any change that moves a rate.
func (s *Server) settle() {
	now := s.config.Now()
	for _, r := range s.rentals {
		if r.Foreign || !r.exists() {
			continue
		}
		hours := now.Sub(r.billedTo).Hours()
		r.billedTo = now
		switch r.status().actual {
		case "offline":
		case "running", "frozen", "unknown":
			r.Cost += hours * (r.price + r.offer.diskPerHour(r.diskGB))
		default: // disk is billed until the instance is destroyed
			r.Cost += hours * r.offer.diskPerHour(r.diskGB)
		}
		if r.Machine != nil {
			received, sent := r.Machine.Traffic()
			r.billTraffic((float64(received-r.received)*r.offer.DownPrice + float64(sent-r.sent)*r.offer.UpPrice) / 1e9)
			r.received, r.sent = received, sent
		}
	}
	if s.spent() < s.config.Credit || s.closed() {
		return
	}
	// Without credit vast stops instances, and goes on charging for their disks.
	for _, r := range s.rentals {
		if r.exists() && !r.stopped && !r.Foreign {
			r.stopped = true
			s.logf(r, "stopped for lack of credit")
			s.working.Go(func() { s.power(r) })
		}
	}
}

func (r *rental) billTraffic(dollars float64) {
	r.Cost += dollars
	r.trafficCost += dollars
}

// keepCounters keeps the network counters of the machines up to date, until the server closes.
func (s *Server) keepCounters() {
	for {
		select {
		case <-s.closing:
			return
		case <-time.After(500 * time.Millisecond):
		}
		for _, instance := range s.Instances() {
			if instance.Machine != nil {
				_ = instance.Machine.UpdateCounters() // it may have been destroyed since
			}
		}
	}
}

func (s *Server) logf(r *rental, format string, args ...any) {
	fmt.Fprintf(s.config.Log, "# %s instance %d %q: %s\n", s.config.Now().Format(time.TimeOnly), r.ID, r.Label, fmt.Sprintf(format, args...))
}
