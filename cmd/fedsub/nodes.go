package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/worker/gpu"
)

var _ = register(&cli.Command{
	Name: "nodes", Category: categoryLook, Usage: "Show the cluster's nodes and your own machines, and what is free",
	Description: `Without Slurm it shows this machine. It adds the nodes of a Ray cluster, if one is named.
Your own machines, listed under "hosts" or joined, show as they were last seen: none is contacted.

Examples:
  fedsub nodes
  fedsub nodes --json | jq 'map(.free_gpus) | add'`,
	Flags:  []cli.Flag{jsonFlag()},
	Before: noArguments,
	Action: func(c *cli.Context) error {
		a, err := openApp(c, false)
		if err != nil {
			return err
		}
		nodes, err := findNodes(c, a)
		if err != nil {
			return err
		}
		if c.Bool("json") {
			return printJSON(c, nodes)
		} else if len(nodes) == 0 {
			return nil
		}
		style := tty.Detect(c.App.Writer)
		return style.Print(c.App.Writer, view.NodeTable(style, nodes)...)
	},
})

func findNodes(c *cli.Context, a *app.App) ([]view.Node, error) {
	hosts, err := a.Hosts()
	if err != nil {
		return nil, err
	}
	load, err := view.ReadLoad(a.Home)
	if showsLoad := a.Slurm == nil || len(hosts) > 0; showsLoad && err != nil {
		log.Warnf("less may be free than is shown, since not every run can be read: %v", err)
	}
	nodes := []view.Node{}
	if a.Slurm == nil {
		cards, _ := gpu.List(c.Context, os.Environ()) // no tool, no GPUs
		nodes = append(nodes, load.Local(a.Home.Self.Host, cards))
	} else {
		cluster, err := a.Slurm.Nodes(c.Context)
		if err != nil {
			return nil, fmt.Errorf("list the cluster's nodes: %w", err)
		} else if len(cluster) == 0 {
			log.Info("this cluster hides its nodes; jobs are submitted all the same, and Slurm places them")
		}
		for _, n := range cluster {
			nodes = append(nodes, view.SlurmNode(n))
		}
	}
	// RAY_ADDRESS may be meant for other programs, so a failure here hides no other machine.
	onRay, err := rayNodes(c.Context, a)
	if err != nil && !errors.Is(err, app.ErrNoRay) {
		log.Warnf("Ray's nodes are left out: %v", err)
	}
	nodes = append(nodes, onRay...)
	for _, h := range hosts {
		nodes = append(nodes, load.Host(h.Name, h.Machine, h.Away))
	}
	return nodes, nil
}

func rayNodes(ctx context.Context, a *app.App) (nodes []view.Node, err error) {
	client, err := a.Ray()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, app.RayPatience)
	defer cancel()
	listed, err := client.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	used, _ := client.Used(ctx) // each node then says that this is not known
	for _, node := range listed {
		nodes = append(nodes, view.RayNode(node, used[node.ID]))
	}
	return nodes, nil
}
