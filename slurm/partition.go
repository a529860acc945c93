package slurm

import (
	"context"
	"strings"
	"time"
)

// Partition is a queue and its limits. A zero limit or default means that it sets none.
type Partition struct {
	Name string `json:"name"`
	// State is UP, or else DOWN (jobs are accepted and wait), DRAIN or INACTIVE.
	State       string        `json:"state"`
	Default     bool          `json:"default,omitempty"`
	MaxTime     time.Duration `json:"max_time,omitempty"`
	DefaultTime time.Duration `json:"default_time,omitempty"`
	// MaxNodes is the most nodes that one job may have.
	MaxNodes int `json:"max_nodes,omitempty"`
	// DefaultMemoryPerCPUMiB is for a job that asks for none. A cluster-wide default does not show here.
	DefaultMemoryPerCPUMiB int `json:"default_memory_per_cpu_mib,omitempty"`
	// MaxMemoryPerCPUMiB is the most that a job gets for each CPU. See also Policy.MaxMemoryPerCPUMiB.
	MaxMemoryPerCPUMiB int `json:"max_memory_per_cpu_mib,omitempty"`
	// QOS is one whose limits apply to every job in the partition.
	QOS string `json:"qos,omitempty"`
}

// Partitions lists the local cluster's partitions, hidden ones too. The list is empty where the
// site keeps them private.
func (c Client) Partitions(ctx context.Context) ([]Partition, error) {
	out, err := c.show(ctx, "partition")
	if err != nil {
		return nil, err
	}
	return parsePartitions(out), nil
}

// NamedPartitions picks those of a list with commas, or the default one for "". Of one that is not
// among all, only the name is known.
func NamedPartitions(all []Partition, list string) (named []Partition) {
	for name := range strings.SplitSeq(list, ",") {
		partition := Partition{Name: name}
		for _, p := range all {
			if p.Name == name || name == "" && p.Default {
				partition = p
			}
		}
		named = append(named, partition)
	}
	return named
}

func parsePartitions(out string) []Partition {
	var partitions []Partition
	for _, r := range parseRecords(out, "PartitionName") {
		// A limit that cannot be read is left for Slurm to enforce.
		maxTime, _ := ParseTime(r["MaxTime"])
		defaultTime, _ := ParseTime(r["DefaultTime"])
		partitions = append(partitions, Partition{
			Name:                   r["PartitionName"],
			State:                  r["State"],
			Default:                r["Default"] == "YES",
			MaxTime:                maxTime,
			DefaultTime:            defaultTime,
			MaxNodes:               number(r["MaxNodes"]),
			DefaultMemoryPerCPUMiB: number(r["DefMemPerCPU"]),
			MaxMemoryPerCPUMiB:     number(r["MaxMemPerCPU"]),
			QOS:                    r["QoS"],
		})
	}
	return partitions
}
