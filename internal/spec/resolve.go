package spec

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

// mainGroup is the one group of a spec without groups.
const mainGroup = "main"

// resolver turns a checked tree into a Spec, and reports values that do not go together.
type resolver struct {
	Spec
	top     cursor
	sources map[string]cursor // each group's values, with those that it inherits
	found   map[string]error  // paths that have been looked up
}

func resolve(top cursor, name, dir string) Spec {
	r := resolver{top: top, sources: map[string]cursor{}, found: map[string]error{}, Spec: Spec{
		Name:         cmp.Or(top.at("name").text(), name),
		Backend:      top.at("backend").text(),
		Priority:     top.at("priority").int(),
		QueueTimeout: top.at("queue_timeout").duration(),
		Dir:          dir,
	}}
	r.groups()
	r.checkGangs()
	r.checkStages()
	r.checkSync()
	if top.at("federate").given() {
		r.federate(top.at("federate"))
	}
	if top.at("burst").given() || r.remote() {
		r.burst(top.at("burst"))
	}
	r.checkPins(top.at("federate").at("pin"))
	return r.Spec
}

func (r *resolver) groupNames() []string {
	names := make([]string, len(r.Groups))
	for i, g := range r.Groups {
		names[i] = g.Name
	}
	return names
}

func (r *resolver) workers() int {
	total := 0
	for _, g := range r.Groups {
		total += g.Count
	}
	return total
}

func (r *resolver) groups() {
	groups := r.top.at("groups")
	switch {
	case !groups.given():
		r.addGroup(mainGroup, r.top)
	case groups.empty():
		groups.fail("has no group; name one, or leave the key out")
	}
	for _, name := range groups.names() {
		// Names become file names, and macOS ignores their case.
		if i := slices.IndexFunc(r.Groups, func(g Group) bool { return strings.EqualFold(g.Name, name) }); i >= 0 {
			groups.at(name).fail("differs from the group %s only in case; rename one", r.Groups[i].Name)
		}
		r.addGroup(name, groups.at(name).over(r.top.node))
	}
	if total := r.workers(); total > maxWorkers {
		groups.fail("%d workers are more than the limit of %d", total, maxWorkers)
	}
	// A type that only some groups need may stand at the top, but one that none needs is a slip.
	if !slices.ContainsFunc(r.Groups, func(g Group) bool { return r.sources[g.Name].at("resources").at("gpus").given() }) {
		for _, g := range r.Groups {
			if gpuType := r.sources[g.Name].at("resources").at("gpu_type"); gpuType.own() {
				gpuType.fail("no GPU is asked for; add gpus: 1")
			}
		}
	}
}

func (r *resolver) addGroup(name string, c cursor) {
	if !c.at("command").given() {
		c.at("command").fail(`missing; add what to run, such as "command: python train.py"`)
	}
	r.sources[name] = c
	r.Groups = append(r.Groups, Group{
		Name:       name,
		Count:      c.at("count").int(),
		Command:    c.at("command").command(),
		Setup:      c.at("setup").text(),
		Workdir:    r.workdir(c.at("workdir")),
		Env:        c.at("env").variables(),
		Resources:  resources(c.at("resources")),
		Time:       c.at("time").duration(),
		Checkpoint: c.at("checkpoint").bool(),
		Retries:    c.at("retries").int(),
		OnFailure:  c.at("on_failure").text(),
		Container:  r.container(c.at("container")),
		Slurm:      slurmOptions(c.at("slurm")),
		Sync:       r.syncPaths(c.at("sync")),
		Outputs:    r.outputPaths(c.at("outputs")),
		Precheck:   precheck(c.at("precheck")),
		Progress:   c.at("progress").texts(),
		After:      distinct(c.at("after").texts()),
		Gang:       c.at("gang").text(),
		Leader:     c.at("leader").bool(),
	})
}

// precheck refuses a word that was meant as a switch. As a command it would fail on every node.
func precheck(c cursor) Command {
	if _, isBool := parseBool(c.text()); isBool && c.node.plain && c.text() != "true" {
		c.fail(`is a command, not a switch; write "true" to skip the GPU check, or leave the key out to keep it`)
	}
	return c.command()
}

func resources(c cursor) Resources {
	res := Resources{CPUs: c.at("cpus").int(), MemoryMiB: c.at("memory").int(), GPUs: c.at("gpus").float()}
	if res.GPUs > 0 {
		res.GPUType = c.at("gpu_type").text()
	}
	return res
}

func slurmOptions(c cursor) SlurmOptions {
	return SlurmOptions{
		Partition:  c.at("partition").text(),
		Account:    c.at("account").text(),
		QOS:        c.at("qos").text(),
		Constraint: c.at("constraint").text(),
		Nodelist:   c.at("nodelist").text(),
		Exclude:    c.at("exclude").text(),
		Begin:      c.at("begin").text(),
		Deadline:   c.at("deadline").text(),
		Placement:  c.at("placement").text(),
		MemPerCPU:  c.at("mem_per_cpu").bool(),
		Options:    c.at("options").texts(),
	}
}

func (r *resolver) container(c cursor) *Container {
	image := c.at("image")
	if !image.given() {
		if c.own() {
			image.fail("missing; name an image file or a URI such as docker://python:3.12")
		}
		return nil
	}
	container := &Container{Runtime: c.at("runtime").text(), Image: image.text(), Options: c.at("options").texts()}
	if isImageFile(container.Image, container.Runtime) {
		container.Image = r.onNode(image, container.Image)
	}
	for _, mount := range c.at("mounts").items() {
		from, to, mapped := strings.Cut(mount.text(), ":")
		target, mode, _ := strings.Cut(to, ":")
		if from == "" || target != "" && !filepath.IsAbs(target) || !slices.Contains([]string{"", "ro", "rw"}, mode) {
			mount.fail("want SOURCE, SOURCE:/TARGET or SOURCE:/TARGET:ro, got %s", quote(mount.text()))
		} else {
			from = r.onNode(mount, from)
			if mapped {
				from += ":" + to
			}
		}
		container.Mounts = append(container.Mounts, from)
	}
	return container
}

// isImageFile tells a path from a URI. Pyxis names a registry's image with no scheme, as in
// ubuntu:24.04 or nvcr.io#nvidia/pytorch.
func isImageFile(image, runtime string) bool {
	if runtime == "pyxis" {
		return strings.IndexAny(image, "/.~") == 0 || strings.HasSuffix(image, ".sqsh")
	}
	scheme, rest, found := strings.Cut(image, ":")
	transports := []string{"docker-daemon", "docker-archive", "oci", "oci-archive"}
	return !found || !strings.HasPrefix(rest, "//") && !slices.Contains(transports, scheme)
}

// distinct drops repeats and keeps the order.
func distinct(texts []string) []string {
	seen := make(map[string]bool, len(texts))
	return slices.DeleteFunc(texts, func(text string) bool {
		repeat := seen[text]
		seen[text] = true
		return repeat
	})
}
