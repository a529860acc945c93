package place

import (
	"fmt"
	"slices"

	"github.com/fedsub/fedsub/allocate"
	"github.com/fedsub/fedsub/internal/spec"
)

// foreignNodes returns the nodes on which the run's agent is known not to run, and their architectures.
func (d Demand) foreignNodes() (hostList string, architectures []string) {
	runnable := d.cluster.Architectures[d.Run.ID]
	if len(runnable) == 0 {
		return "", nil
	}
	return allocate.ForeignNodes(d.cluster.Inventory, runnable)
}

// blameArchitecture replaces a refusal that a fedsub for other nodes would cure.
func (d Demand) blameArchitecture(refusal error, snapshot allocate.Snapshot) error {
	if refusal == nil {
		return nil
	}
	_, others := d.foreignNodes()
	for _, other := range others {
		runnable := append(slices.Clone(d.cluster.Architectures[d.Run.ID]), other)
		equipped := d
		equipped.cluster.Architectures = map[string][]string{d.Run.ID: runnable}
		if allocate.Refuse(snapshot, equipped.request(d.Want.Unfit, d.fewestTasks())) == nil {
			return fmt.Errorf("it needs %s nodes, and %s", other, spec.AdviseBinary(other))
		}
	}
	return refusal
}
