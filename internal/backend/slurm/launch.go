package slurm

import (
	"context"
	"regexp"
	"slices"

	"github.com/fedsub/fedsub/multiprog"
	"github.com/fedsub/fedsub/slurm"
)

// launchFailure matches the reasons with which Slurm drains a node on which it could not start a job.
var launchFailure = regexp.MustCompile(`(?i)prolog error|batch job complete failure`)

// FailedNodes implements backend.Cluster.
func (s Backend) FailedNodes(ctx context.Context, id string) ([]string, error) {
	if slurm.JobID(id).Cluster() != "" {
		return nil, nil // only this machine's cluster shows its nodes
	}
	nodes, err := s.Client.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	var drained []string
	for _, node := range nodes {
		if !node.Usable && launchFailure.MatchString(node.Reason) {
			drained = append(drained, node.Name)
		}
	}
	if len(drained) == 0 {
		return nil, nil
	}
	held, err := s.nodesOf(ctx, slurm.JobID(id))
	return slices.DeleteFunc(drained, func(name string) bool { return !slices.Contains(held, name) }), err
}

// nodesOf returns the nodes that a job was given. Once the queue has forgotten it, only accounting can tell.
func (s Backend) nodesOf(ctx context.Context, id slurm.JobID) ([]string, error) {
	isIt := func(job slurm.Job) bool { return job.ID == id }
	jobs, err := s.Client.Queue(ctx)
	if err == nil && !slices.ContainsFunc(jobs, isIt) {
		jobs, err = s.Client.Accounting(ctx, id)
	}
	i := slices.IndexFunc(jobs, isIt)
	if i < 0 || jobs[i].Nodes == "" {
		return nil, err
	}
	return multiprog.Expand(jobs[i].Nodes)
}
