package jobsapi

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
)

// Resources are amounts by Ray's names for them.
type Resources map[string]float64

// The names of resources. Memory is in bytes, and a GPU's model follows GPUTypePrefix.
const (
	CPU           = "CPU"
	GPU           = "GPU"
	Memory        = "memory"
	GPUTypePrefix = "accelerator_type:"
)

// Node is a live node.
type Node struct {
	ID    string    `json:"node_id"`
	Name  string    `json:"node_name"`
	Total Resources `json:"resources_total"`
}

// GPUType is the model of the node's GPUs, or empty.
func (n Node) GPUType() string {
	for name := range n.Total {
		if model, ok := strings.CutPrefix(name, GPUTypePrefix); ok {
			return model
		}
	}
	return ""
}

// Nodes lists the nodes that are alive now. An autoscaler may add others.
func (c Client) Nodes(ctx context.Context) ([]Node, error) {
	var answer struct {
		Data struct {
			Result struct {
				Nodes []Node `json:"result"`
			} `json:"result"`
		} `json:"data"`
	}
	const alive = "/api/v0/nodes?limit=10000&filter_keys=state&filter_predicates=%3D&filter_values=ALIVE"
	err := c.call(ctx, http.MethodGet, alive, nil, &answer)
	nodes := answer.Data.Result.Nodes
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return nodes, err
}

// Used returns what is in use of each node's CPUs, GPUs and memory, by the node's id. The figures are
// the autoscaler's, which are a few seconds old, and which some clusters do not publish.
func (c Client) Used(ctx context.Context) (map[string]Resources, error) {
	var answer struct {
		Data struct {
			Status struct {
				Load struct {
					// Each pair is the amount in use and the total.
					ByNode map[string]map[string][2]float64 `json:"usageByNode"`
				} `json:"loadMetricsReport"`
			} `json:"clusterStatus"`
		} `json:"data"`
	}
	err := c.call(ctx, http.MethodGet, "/api/cluster_status", nil, &answer)
	used := map[string]Resources{}
	for id, usage := range answer.Data.Status.Load.ByNode {
		used[id] = Resources{CPU: usage[CPU][0], GPU: usage[GPU][0], Memory: usage[Memory][0]}
	}
	return used, err
}
