package view

import (
	"math"

	"github.com/fedsub/fedsub/internal/backend/ray/jobsapi"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/slurm"
)

// RayNode describes a node of a Ray cluster. used is nil where Ray does not say what is in use.
func RayNode(n jobsapi.Node, used jobsapi.Resources) Node {
	const mib = 1 << 20
	free := func(name string) float64 { return math.Max(n.Total[name]-used[name], 0) }
	node := Node{
		Name: n.Name, Kind: spec.Ray, State: "up", Usable: true,
		CPUs: new(int(n.Total[jobsapi.CPU])), MemoryMiB: new(int(n.Total[jobsapi.Memory] / mib)), GPUs: int(n.Total[jobsapi.GPU]),
	}
	if used == nil {
		node.Reason = "Ray does not say what is free"
	} else {
		node.FreeCPUs, node.FreeMemoryMiB, node.FreeGPUs = new(int(free(jobsapi.CPU))), new(int(free(jobsapi.Memory)/mib)), int(free(jobsapi.GPU))
		node.State = idle
		if used[jobsapi.CPU] > 0 || used[jobsapi.GPU] > 0 {
			node.State = running
		}
	}
	if node.GPUs > 0 {
		node.GPUTypes = []slurm.GPU{{Type: n.GPUType(), Total: node.GPUs, Free: node.FreeGPUs}}
	}
	return node
}
