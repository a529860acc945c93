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
	top       cursor
	sources   map[string]cursor // each group's values, with those that it inherits
	found     map[string]error  // paths that have been looked up
	lists     byValue[[]string]
	paths     byValue[[]projectPath]
	dataLists byValue[[]Data]
}

// byValue remembers what was made of each value in the tree. The groups that inherit a value then
// share the result, and the work is done once.
type byValue[T any] map[*node]T

func (known byValue[T]) of(c cursor, compute func() T) T {
	result, found := known[c.node]
	if !found {
		result = compute()
		known[c.node] = result
	}
	return result
}

// texts returns a list that the caller must not change, since other groups may have it too.
func (r *resolver) texts(list cursor) []string { return r.lists.of(list, list.texts) }

// command is cursor.command for a group's keys, whose arguments are shared like texts.
func (r *resolver) command(c cursor) Command {
	if !c.given() || c.node.kind != listNode {
		return c.command()
	}
	return Command{Argv: r.lists.of(c, func() []string { return c.command().Argv })}
}

func resolve(top cursor, name, dir string) Spec {
	r := resolver{top: top, sources: map[string]cursor{}, found: map[string]error{}, lists: byValue[[]string]{}, paths: byValue[[]projectPath]{}}
	r.dataLists = byValue[[]Data]{}
	r.Spec = Spec{
		Name:         cmp.Or(top.at("name").text(), name),
		Backend:      top.at("backend").text(),
		Priority:     top.at("priority").int(),
		QueueTimeout: top.at("queue_timeout").duration(),
		Dir:          dir,
	}
	r.groups()
	r.secrets(top.at("secrets"))
	r.checkGangs()
	r.checkRay()
	r.checkPyxis()
	r.checkStages()
	r.checkSync()
	if top.at("snapshot").bool() {
		r.codeSnapshot()
	}
	if top.at("federate").given() {
		r.federate(top.at("federate"))
	}
	if top.at("burst").given() || r.remote() {
		r.burst(top.at("burst"))
	}
	r.checkOwnJobs()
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
		r.addGroup(name, groups.at(name).over(inheritable(r.top.node, groups.at(name))))
	}
	if total := r.workers(); total > maxWorkers {
		groups.fail("%d workers are more than the limit of %d", total, maxWorkers)
	}
	// A gpu_type at the top may serve only some groups, but it is a mistake if no group asks for a GPU.
	if !slices.ContainsFunc(r.Groups, func(g Group) bool { return r.sources[g.Name].at("resources").at("gpus").given() }) {
		for _, g := range r.Groups {
			if gpuType := r.sources[g.Name].at("resources").at("gpu_type"); gpuType.own() {
				gpuType.fail("no GPU is asked for; add gpus: 1")
			}
		}
	}
}

// inheritable leaves out the top level's command for a group with a script of its own, and the other way round.
func inheritable(top *node, group cursor) *node {
	if group.at("command").own() {
		return top.with("script", nil)
	}
	if group.at("script").own() {
		for _, other := range scriptAlternatives {
			top = top.with(other.key, nil)
		}
	}
	return top
}

func (r *resolver) addGroup(name string, c cursor) {
	runsScript := c.at("script").given()
	if !c.at("command").given() && !runsScript {
		c.at("command").fail(`missing; add what to run, such as "command: python train.py"`)
	}
	r.sources[name] = c
	r.Groups = append(r.Groups, Group{
		Name:       name,
		Count:      c.at("count").int(),
		Command:    r.command(c.at("command")),
		Setup:      c.at("setup").text(),
		Workdir:    r.workdir(c.at("workdir")),
		Env:        c.at("env").variables(),
		Resources:  resources(c.at("resources")),
		Time:       c.at("time").duration(),
		Checkpoint: c.at("checkpoint").bool(),
		Retries:    c.at("retries").int(),
		OnFailure:  c.at("on_failure").text(),
		Container:  r.container(c.at("container")),
		Slurm:      r.slurmOptions(c.at("slurm")),
		Sync:       r.relativePaths(c.at("sync")),
		Data:       r.data(c),
		Outputs:    r.relativePaths(c.at("outputs")),
		Precheck:   r.precheck(c.at("precheck")),
		Progress:   r.texts(c.at("progress")),
		After:      distinct(c.at("after").texts()),
		Gang:       c.at("gang").text(),
		Leader:     c.at("leader").bool(),

		MaxParallel: c.at("max_parallel").int(),
	})
	if runsScript {
		r.addScript(&r.Groups[len(r.Groups)-1], c)
	}
}

// precheck refuses a word that was meant as a switch. As a command it would fail on every node.
func (r *resolver) precheck(c cursor) Command {
	if _, isBool := parseBool(c.text()); isBool && c.node.plain && c.text() != "true" {
		c.fail(`is a command, not a switch; write "true" to skip the GPU check, or leave the key out to keep it`)
	}
	return r.command(c)
}

func resources(c cursor) Resources {
	res := Resources{CPUs: c.at("cpus").int(), MemoryMiB: c.at("memory").int(), GPUs: c.at("gpus").float()}
	res.MaxMemoryMiB = maxMemory(c, res.MemoryMiB)
	if res.GPUs > 0 {
		res.GPUType = c.at("gpu_type").text()
	}
	res.Nodes, res.TasksPerNode = c.at("nodes").int(), c.at("tasks_per_node").int()
	if res.TasksPerNode > 0 {
		res.Nodes = max(res.Nodes, 1)
		if !c.at("cpus").given() {
			res.CPUs = res.TasksPerNode
		}
	}
	return res
}

func (r *resolver) slurmOptions(c cursor) SlurmOptions {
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
		Options:    r.texts(c.at("options")),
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
	container := &Container{Runtime: c.at("runtime").text(), Image: image.text(), Options: r.texts(c.at("options"))}
	if isImageFile(container.Image, container.Runtime) {
		container.Image = r.onNode(image, container.Image)
	}
	mounts := c.at("mounts")
	container.Mounts = r.lists.of(mounts, func() []string { return r.mounts(mounts) })
	return container
}

// mounts makes the source of each mount absolute.
func (r *resolver) mounts(list cursor) (mounts []string) {
	for _, mount := range list.items() {
		source, rest, hasTarget := strings.Cut(mount.text(), ":")
		target, mode, _ := strings.Cut(rest, ":")
		goodTarget := target == "" || filepath.IsAbs(target)
		goodMode := mode == "" || mode == "ro" || mode == "rw"
		if source == "" || !goodTarget || !goodMode {
			mount.fail("want SOURCE, SOURCE:/TARGET or SOURCE:/TARGET:ro, got %s", quote(mount.text()))
			continue
		}
		resolved := r.onNode(mount, source)
		if hasTarget {
			resolved += ":" + rest
		}
		mounts = append(mounts, resolved)
	}
	return mounts
}

// isImageFile tells a path from a URI. Pyxis names a registry's image with no scheme, as in
// ubuntu:24.04 or nvcr.io#nvidia/pytorch.
func isImageFile(image, runtime string) bool {
	if runtime == "pyxis" {
		return strings.IndexAny(image, "/.~") == 0 || strings.HasSuffix(image, ".sqsh")
	}
	scheme, rest, found := strings.Cut(image, ":")
	transports := []string{"docker-daemon", "docker-archive", "oci", "oci-archive"}
	isURI := found && (strings.HasPrefix(rest, "//") || slices.Contains(transports, scheme))
	return !isURI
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
