package control

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
)

// Host is one of the user's own machines, listed or joined, as a tick sees it.
type Host struct {
	Name string
	record.Machine
	// Away says why it takes no work at present, if that is so.
	Away string
}

// Hosts lists the user's own machines.
func (c *Controller) Hosts() ([]Host, error) {
	known, err := c.Home.Machines()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	now := c.Home.Now()
	read := func(name string) (m record.Machine) {
		if slices.Contains(known, name) {
			if v, err := c.Home.Machine(name).Read(); err == nil {
				m = *v.Value
			}
		}
		return m
	}
	var hosts []Host
	configured := c.Latest().Hosts
	for _, listed := range configured {
		h := Host{Name: listed.Name, Machine: read(listed.Name)}
		h.Joined, h.Slots = false, listed.Slots
		// Only a ferry can look at a listed host, so an old finding is put to the test again.
		// With several, it must last until all have been tried, or the worker would never get further.
		if now.Sub(h.Checked) > time.Duration(1+len(configured))*c.Config.Beat() {
			h.Busy, h.Problem = nil, ""
		}
		h.Away = h.Problem
		hosts = append(hosts, h)
	}
	for _, name := range known {
		h := Host{Name: name, Machine: read(name)}
		if !h.Joined || slices.ContainsFunc(hosts, func(listed Host) bool { return listed.Name == name }) {
			continue
		}
		h.Away = h.Problem
		if h.Beat.IsZero() || c.Home.Gone(h.Desk) || now.Sub(h.Beat) > c.Config.HeartbeatTimeout.D()/2 {
			h.Away = "not connected"
		}
		hosts = append(hosts, h)
	}
	return hosts, nil
}

// fit finds room for one worker on a host that has these jobs, or says why there is none.
func (h Host) fit(taken []*record.Remote, resources spec.Resources) (*record.Remote, string) {
	if h.Away != "" {
		return nil, h.Away
	}
	if len(taken) >= h.Slots {
		return nil, fmt.Sprintf("%d of %d slots are in use", len(taken), h.Slots)
	}
	remote := &record.Remote{Host: h.Name, Joined: h.Joined}
	for slices.ContainsFunc(taken, func(other *record.Remote) bool { return other.Slot == remote.Slot }) {
		remote.Slot++
	}
	need := resources.WholeGPUs()
	if need == 0 {
		return remote, ""
	}
	// Until a ferry has counted its GPUs, a host is taken to have enough.
	cards := len(h.GPUs)
	if cards == 0 {
		cards = h.Slots * need
	}
	remote.Share = min(resources.GPUs, 1)
	for card := 0; card < cards && len(remote.Cards) < need; card++ {
		used := remote.Share
		for _, other := range taken {
			if slices.Contains(other.Cards, card) {
				used += other.Share
			}
		}
		if used < 1.001 && !slices.Contains(h.Busy, card) {
			remote.Cards = append(remote.Cards, card)
		}
	}
	switch {
	case len(remote.Cards) == need:
		return remote, ""
	case len(h.Busy) > 0:
		return nil, "GPU busy: someone else's process holds it"
	}
	return nil, fmt.Sprintf("%d of its %d GPUs are free", len(remote.Cards), cards)
}

// planHosts gives the demands' workers the free slots of the user's own machines.
func planHosts(demands []*demand, hosts []Host, l *load) {
	inTurn(demands)
	for _, d := range demands {
		part, s := d.want.Parts[0], &d.run.Spec
		trial := load{hosts: map[string][]*record.Remote{}}
		var reasons []string
		for _, rank := range slices.Backward(part.Ranks) {
			for _, h := range hosts {
				place := clients.Place{Backend: spec.SSH, Host: h.Name}
				pinned := d.run.Trains(part.Group) && !clients.Pooled(s) && len(s.Federate.Pin[rank]) > 0
				if !pinned && !slices.Contains(d.want.To, spec.ToHosts) || d.run.Trains(part.Group) && !clients.Fits(s, rank, place) {
					continue
				}
				remote, why := h.fit(slices.Concat(l.hosts[h.Name], trial.hosts[h.Name]), s.Group(part.Group).Resources)
				if remote == nil {
					why = h.Name + ": " + why
					if !slices.Contains(reasons, why) {
						reasons = append(reasons, why)
					}
					continue
				}
				job := &record.Job{Backend: spec.SSH, Parts: []record.Part{{Group: part.Group, Ranks: []int{rank}}}, Remote: remote}
				d.jobs = append(d.jobs, job)
				trial.addJob(d.run, job)
				break
			}
		}
		// Too few for a quorum would only sit on the slots, unless rentals make up the rest.
		if len(d.jobs) < d.want.Min && (!d.rents() || d.state.Holds[spec.Vast].Final) {
			reasons = append(reasons, fmt.Sprintf("a quorum needs %s at once and there is room for %d", moreWorkers(d.want.Min), len(d.jobs)))
			d.jobs = nil
		}
		for _, job := range d.jobs {
			l.addJob(d.run, job)
		}
		if len(hosts) == 0 && !d.rents() {
			reasons = []string{"there is no host: list one under `hosts` in the configuration, or run `fedsub join` on it"}
		}
		for _, rank := range part.Ranks {
			placed := slices.ContainsFunc(d.jobs, func(job *record.Job) bool { return job.Parts[0].Ranks[0] == rank })
			if len(reasons) == 0 && !placed && d.run.Trains(part.Group) && !clients.Fits(s, rank, clients.Place{Backend: spec.Vast}) {
				reasons = []string{fmt.Sprintf("rank %d is pinned to a host that is neither listed nor joined", rank)}
			}
		}
		d.reason = strings.Join(reasons, "; ")
	}
}

func moreWorkers(n int) string { return english.Plural(n, "more worker", "more workers") }

func (d *demand) rents() bool { return slices.Contains(d.want.To, spec.Vast) }
