package place

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// Host is one of the user's own machines, listed in the configuration or joined.
type Host struct {
	Name string
	record.Machine
	// Away says why it takes no work at present, if that is so.
	Away string
}

// ListedHost describes a machine under `hosts` in the configuration. known is its record, which may be empty.
func ListedHost(listed spec.Host, known record.Machine, config spec.Config, now time.Time) Host {
	h := Host{Name: listed.Name, Machine: known}
	h.Joined, h.Slots = false, listed.Slots
	// Only a ferry can look at a listed host, so an old finding is put to the test again.
	// With several hosts it must last until all have been tried, or the worker would never get further.
	findingLasts := time.Duration(1+len(config.Hosts)) * config.Beat()
	if now.Sub(h.Checked) > findingLasts {
		h.Busy, h.Problem = nil, ""
	}
	h.Away = h.Problem
	return h
}

// JoinedHost describes a machine that has dialled in. serverGone means that the process at this end
// of its connection has surely ended.
func JoinedHost(name string, known record.Machine, serverGone bool, config spec.Config, now time.Time) Host {
	h := Host{Name: name, Machine: known, Away: known.Problem}
	silent := h.Beat.IsZero() || now.Sub(h.Beat) > config.HeartbeatTimeout.D()/2
	if serverGone || silent {
		h.Away = "not connected"
	}
	return h
}

// fit finds room for one worker beside the jobs that the host has, or says why there is none.
func (h Host) fit(jobs []*record.Remote, resources spec.Resources) (*record.Remote, string) {
	if h.Away != "" {
		return nil, h.Away
	}
	if len(jobs) >= h.Slots {
		return nil, fmt.Sprintf("%d of %d slots are in use", len(jobs), h.Slots)
	}
	remote := &record.Remote{Host: h.Name, Joined: h.Joined}
	for slices.ContainsFunc(jobs, func(other *record.Remote) bool { return other.Slot == remote.Slot }) {
		remote.Slot++
	}
	need := resources.WholeGPUs()
	if need == 0 {
		return remote, ""
	}
	// Until a ferry has counted its GPUs, a host is taken to have enough.
	cards := make([]int, cmp.Or(len(h.GPUs), h.Slots*need))
	for position := range cards {
		cards[position] = position
	}
	remote.Share = min(resources.GPUs, 1)
	remote.Cards = pickCards(cards, h.cardsInUse(jobs), shareOf(remote.Share, 1), need)
	switch {
	case len(remote.Cards) == need:
		return remote, ""
	case len(h.Busy) > 0:
		return nil, "GPU busy: someone else's process holds it"
	}
	return nil, fmt.Sprintf("%d of its %d GPUs are free", len(remote.Cards), len(cards))
}

func (h Host) cardsInUse(jobs []*record.Remote) map[int]share {
	used := map[int]share{}
	for _, card := range h.Busy {
		used[card] = wholeCard
	}
	for _, job := range jobs {
		for _, card := range job.Cards {
			used[card] += shareOf(job.Share, 1)
		}
	}
	return used
}
