package place

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
)

// placeOnHosts gives workers the free slots of the user's own machines.
func placeOnHosts(outcomes []*Outcome, hosts []Host, load *Load) {
	inTurn(outcomes)
	for _, o := range outcomes {
		jobs, reasons := o.fitOnHosts(hosts, load.clone())
		// Too few for a quorum would only sit on the slots, unless rentals make up the rest.
		rentalsCanHelp := o.mayRent() && !o.State.OutOfMoney()
		if len(jobs) < o.Want.Min && !rentalsCanHelp {
			reasons = append(reasons, fmt.Sprintf("a quorum needs %s at once and there is room for %d", english.Plural(o.Want.Min, "more worker", ""), len(jobs)))
			jobs = nil
		}
		o.Jobs = jobs
		for _, job := range jobs {
			load.addJob(o.Run, job)
		}
		switch {
		case len(hosts) == 0 && !o.mayRent():
			o.Reason = "there is no host: list one under `hosts` in the configuration, or run `fedsub join` on it"
		case len(reasons) > 0:
			o.Reason = strings.Join(reasons, "; ")
		default:
			o.Reason = o.unknownPin()
		}
	}
}

// fitOnHosts puts each worker, highest rank first, on the first host that may take it and has room.
// It also returns why hosts had none.
func (d Demand) fitOnHosts(hosts []Host, trial Load) (jobs []*record.Job, reasons []string) {
	group := d.Want.Group()
	for _, rank := range slices.Backward(d.Want.Parts[0].Ranks) {
		for _, h := range hosts {
			if !d.mayUse(h, record.WorkerID{Group: group, Rank: rank}) {
				continue
			}
			remote, why := h.fit(trial.hosts[h.Name], d.Run.Spec.Group(group).Resources)
			if remote != nil {
				job := &record.Job{Backend: kind.Hosts().Name, Parts: []record.Part{{Group: group, Ranks: []int{rank}}}, Remote: remote}
				jobs = append(jobs, job)
				trial.addJob(d.Run, job)
				break
			}
			if reason := h.Name + ": " + why; !slices.Contains(reasons, reason) {
				reasons = append(reasons, reason)
			}
		}
	}
	return jobs, reasons
}

// mayUse reports whether a worker may run on a host. A pin that names the host is enough, whatever burst.to says.
func (d Demand) mayUse(h Host, id record.WorkerID) bool {
	goesToHosts := slices.Contains(d.Want.To, spec.ToHosts) || clients.WorkerPinned(d.Run, id)
	return goesToHosts && clients.WorkerFits(d.Run, id, clients.Place{Backend: kind.Hosts().Name, Host: h.Name})
}

func (d Demand) mayRent() bool { return slices.Contains(d.Want.To, kind.Rentals().Name) }

// unknownPin names a worker that got no job, that no host was even tried for, and that may not be rented for.
func (o *Outcome) unknownPin() string {
	for _, rank := range o.Want.Parts[0].Ranks {
		id := record.WorkerID{Group: o.Want.Group(), Rank: rank}
		placed := slices.ContainsFunc(o.Jobs, func(job *record.Job) bool { return job.Holds(id) })
		if !placed && !clients.WorkerFits(o.Run, id, clients.Place{Backend: kind.Rentals().Name}) {
			return fmt.Sprintf("rank %d is pinned to a host that is neither listed nor joined", rank)
		}
	}
	return ""
}
