package machine

import (
	"errors"
	"fmt"
	"os"
)

// countersFolder is where the machine's one interface has its counters, under what it sees as /sys/class/net.
const countersFolder = "net/eth0/statistics"

func (m *Machine) makeCounters() error {
	if !m.config.Counters {
		return nil
	}
	return errors.Join(os.MkdirAll(m.system(countersFolder), 0o700), m.UpdateCounters())
}

// UpdateCounters shows Traffic in the counters of the machine's network interface. It needs Config.Counters.
func (m *Machine) UpdateCounters() error {
	m.counting.Lock()
	defer m.counting.Unlock()
	received, sent := m.Traffic()
	return errors.Join(m.replace(countersFolder+"/rx_bytes", fmt.Sprintln(received)), m.replace(countersFolder+"/tx_bytes", fmt.Sprintln(sent)))
}

// Download adds to Traffic and to the counters as if the machine had fetched that much from the internet.
func (m *Machine) Download(bytes int64) error {
	m.ports.received.Add(bytes)
	return m.UpdateCounters()
}
