package main

import (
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
	Description: `Without Slurm it shows this machine. Your own machines, listed under "hosts" or joined,
show as they were last seen: none is contacted.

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
	for _, h := range hosts {
		nodes = append(nodes, load.Host(h.Name, h.Machine, h.Away))
	}
	return nodes, nil
}
