package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/manage/starter"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/slurm"
)

var _ = register(&cli.Command{
	Name: "init", Category: categorySetUp, Usage: "Write a spec and a training script to start from", ArgsUsage: "[pytorch|huggingface|batch|hybrid|library]",
	Description: `Writes job.yaml and train.py here, filled in with this cluster's partitions and GPU types:
federated training with PyTorch (the default), a LoRA fine-tune with Hugging Face's Trainer,
a batch job, or training that also rents GPUs.
Training also gets fedsub.py, so that the script runs by hand; "library" writes only that.
With --from it converts a batch script into job.yaml. If that would not be exact, job.yaml runs the script unchanged.

Examples:
  fedsub init
  fedsub init huggingface
  fedsub init batch
  fedsub init library
  fedsub init --from job.sbatch`,
	Flags: []cli.Flag{
		&cli.StringFlag{Name: "from", TakesFile: true, Usage: "convert this sbatch `SCRIPT`"},
		&cli.BoolFlag{Name: "force", Usage: "overwrite files that exist"},
	},
	Action: runInit,
})

func runInit(c *cli.Context) error {
	files, notes, err := starterFiles(c)
	if err != nil {
		return err
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_TRUNC
	if !c.Bool("force") {
		flags |= os.O_EXCL
		for _, file := range files {
			if _, err := os.Lstat(file.Name); err == nil {
				return fmt.Errorf("%s exists, so nothing was written; use an empty folder, or add --force to overwrite it", file.Name)
			}
		}
	}
	for _, file := range files {
		out, err := os.OpenFile(file.Name, flags, 0o666)
		if err != nil {
			return err
		}
		_, err = out.Write(file.Data)
		if err := errors.Join(err, out.Close()); err != nil {
			return err
		}
		fmt.Fprintln(c.App.Writer, "wrote", file.Name)
	}
	for _, note := range notes {
		log.Info(note)
	}
	if files[0].Name == starter.SpecName {
		log.Infof("next: fedsub submit %s --wait", starter.SpecName)
	}
	return nil
}

func starterFiles(c *cli.Context) (files []starter.File, notes []string, err error) {
	switch {
	case c.NArg() > 1:
		return nil, nil, usageError(c, "name one kind of project")
	case c.IsSet("from") && c.NArg() > 0:
		return nil, nil, usageError(c, "name a kind of project or give --from, not both")
	case c.IsSet("from"):
		return convertScript(c.Context, c.String("from"))
	}
	kind := starter.PyTorch
	if c.NArg() == 1 {
		kind = c.Args().First()
	}
	files, err = starter.Files(kind, "", starter.Site{})
	if err != nil {
		return nil, nil, usageError(c, "%v", err)
	} else if kind == starter.Library {
		return files, nil, nil
	}
	dir, err := os.Getwd()
	if err != nil {
		return nil, nil, err
	}
	a, err := openApp(c, false)
	if err != nil {
		return nil, nil, err
	}
	files, err = starter.Files(kind, filepath.Base(dir), surveySite(c.Context, a))
	return files, nil, err
}

func convertScript(ctx context.Context, path string) (files []starter.File, notes []string, err error) {
	script, err := unlessInterrupted(ctx, func() ([]byte, error) { return readScript(path) })
	if ctx.Err() != nil {
		return nil, nil, context.Cause(ctx)
	}
	if err != nil {
		return nil, nil, exitError{exitUsage, err.Error()}
	}
	text, notes, err := starter.FromSbatch(filepath.Clean(path), script)
	if err != nil {
		return nil, nil, exitError{exitUsage, err.Error()}
	}
	return []starter.File{{Name: starter.SpecName, Data: text}}, notes, nil
}

func readScript(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, 1<<20)) // far more than a spec can hold
}

// surveySite asks the cluster. If that does not answer, the spec is only less specific.
func surveySite(ctx context.Context, a *app.App) (site starter.Site) {
	site.Slurm = a.Slurm != nil
	if !site.Slurm {
		return site
	}
	var nodes []slurm.Node
	partitions, err := a.Slurm.Partitions(ctx)
	if err == nil {
		nodes, err = a.Slurm.Nodes(ctx)
	}
	if err != nil {
		log.Warnf("the spec lacks this cluster's partitions and GPU types: %v", err)
	}
	withGPUs := map[string]bool{}
	for _, node := range nodes {
		for _, gpu := range node.GPUs {
			for _, name := range node.Partitions {
				withGPUs[name] = true
			}
			if gpu.Type != "" && !slices.Contains(site.GPUTypes, gpu.Type) {
				site.GPUTypes = append(site.GPUTypes, gpu.Type)
			}
		}
	}
	// A partition that the configuration names outranks the cluster's default.
	preferred := ""
	if specs, err := spec.FromCommand([]string{"true"}, "/", spec.Options{Defaults: a.Defaults}); err == nil {
		preferred = specs[0].Groups[0].Slurm.Partition
	}
	for _, p := range partitions {
		if p.State == "UP" {
			site.Partitions = append(site.Partitions, starter.Partition{
				Name: p.Name, Default: p.Name == preferred || preferred == "" && p.Default, MaxTime: p.MaxTime, GPUs: withGPUs[p.Name],
			})
		}
	}
	return site
}
