package control

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/fedsub/fedsub/internal/reconcile/place"
	"github.com/fedsub/fedsub/internal/record"
)

// Host is one of the user's own machines, as a tick sees it.
type Host = place.Host

// Hosts lists the user's own machines: those in the configuration, and then those that have joined.
func (c *Controller) Hosts() ([]Host, error) {
	machines, err := c.readMachines()
	if err != nil {
		return nil, fmt.Errorf("read what is known of your own machines: %w", err)
	}
	config, now := c.Config, c.Home.Now()
	config.Hosts = c.Latest().Hosts
	var hosts []Host
	for _, listed := range config.Hosts {
		hosts = append(hosts, place.ListedHost(listed, machines[listed.Name], config, now))
		delete(machines, listed.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(machines)) {
		if machine := machines[name]; machine.Joined {
			hosts = append(hosts, place.JoinedHost(name, machine, c.Home.Gone(machine.Desk), config, now))
		}
	}
	return hosts, nil
}

// readMachines leaves out a record that is damaged or gone. It held only findings, which are made again.
func (c *Controller) readMachines() (map[string]record.Machine, error) {
	names, err := c.Home.Machines()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	machines := map[string]record.Machine{}
	for _, name := range names {
		version, err := c.Home.Machine(name).Read()
		if err == nil {
			machines[name] = *version.Value
		} else if !isLasting(err) {
			return nil, err
		}
	}
	return machines, nil
}
