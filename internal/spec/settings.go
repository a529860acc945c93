package spec

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strconv"
)

// setting is a key that a resume may change, together with the field of a Spec that holds its value.
type setting struct {
	key string
	// field points into the Spec.
	field any
	// typed is the value as a user would type it: text, a list, variables, or nil if it is not set.
	typed any
}

// settings lists the keys outside the groups. A section that the spec lacks has none.
func (s *Spec) settings() []setting {
	all := []setting{wholeSetting("priority", &s.Priority), durationSetting("queue_timeout", &s.QueueTimeout).unlessZero()}
	if s.Federate != nil {
		all = append(all, s.Federate.settings()...)
	}
	if s.Burst != nil {
		all = append(all, s.Burst.settings()...)
	}
	return all
}

func (g *Group) settings() []setting {
	env := setting{"env", &g.Env, g.Env}
	if len(g.Env) == 0 {
		env.typed = nil
	}
	slurm := &g.Slurm
	return append(g.Resources.settings(),
		env,
		wholeSetting("count", &g.Count),
		wholeSetting("max_parallel", &g.MaxParallel).unlessZero(),
		durationSetting("time", &g.Time).unlessZero(),
		switchSetting("checkpoint", &g.Checkpoint),
		wholeSetting("retries", &g.Retries),
		textSetting("on_failure", &g.OnFailure),
		textSetting("slurm.partition", &slurm.Partition),
		textSetting("slurm.account", &slurm.Account),
		textSetting("slurm.qos", &slurm.QOS),
		textSetting("slurm.constraint", &slurm.Constraint),
		textSetting("slurm.nodelist", &slurm.Nodelist),
		textSetting("slurm.exclude", &slurm.Exclude),
		textSetting("slurm.begin", &slurm.Begin),
		textSetting("slurm.deadline", &slurm.Deadline),
		textSetting("slurm.placement", &slurm.Placement),
		switchSetting("slurm.mem_per_cpu", &slurm.MemPerCPU),
		listSetting("slurm.options", &slurm.Options),
	)
}

func (r *Resources) settings() []setting {
	return []setting{
		wholeSetting("resources.cpus", &r.CPUs).unlessZero(),
		wholeSetting("resources.nodes", &r.Nodes).unlessZero(),
		wholeSetting("resources.tasks_per_node", &r.TasksPerNode).unlessZero(),
		sizeSetting("resources.memory", &r.MemoryMiB),
		sizeSetting("resources.max_memory", &r.MaxMemoryMiB),
		numberSetting("resources.gpus", &r.GPUs),
		textSetting("resources.gpu_type", &r.GPUType),
	}
}

func (f *Federate) settings() []setting {
	grace := setting{key: "federate.grace", field: &f.Grace}
	if f.Grace != nil {
		grace.typed = f.Grace.D().String()
	}
	all := []setting{
		grace,
		wholeSetting("federate.rounds", &f.Rounds),
		wholeSetting("federate.quorum", &f.Quorum).unlessZero(),
		wholeSetting("federate.clients", &f.Clients).unlessZero(),
		durationSetting("federate.pace", &f.Pace).unlessZero(),
		durationSetting("federate.timeout", &f.Timeout).unlessZero(),
		durationSetting("federate.idle_timeout", &f.IdleTimeout),
		{"federate.compress", &f.Compress, cmp.Or(f.Compress, CompressNone)},
		numberSetting("federate.strategy.clip", &f.Strategy.Clip),
	}
	if f.HasOwnStrategy() {
		all = append(all, commandSetting("federate.strategy.command", &f.StrategyCommand))
	}
	if f.Async != nil {
		all = append(all, f.Async.settings()...)
	}
	if f.Privacy != nil {
		all = append(all, f.Privacy.settings()...)
	}
	if f.Stop != nil {
		all = append(all, f.Stop.settings()...)
	}
	for _, p := range strategyParameters(&f.Strategy) {
		all = append(all, numberSetting("federate.strategy."+p.name, p.value))
	}
	if f.Strategy.Name == krum {
		all = append(all, wholeSetting("federate.strategy.faulty", &f.Strategy.Faulty), wholeSetting("federate.strategy.select", &f.Strategy.Select))
	}
	return all
}

func (b *Burst) settings() []setting {
	return []setting{
		durationSetting("burst.after", &b.After),
		numberSetting("burst.budget", &b.Budget).unlessZero(),
		numberSetting("burst.max_price", &b.MaxPrice).unlessZero(),
		wholeSetting("burst.min_workers", &b.MinWorkers),
		wholeSetting("burst.max_workers", &b.MaxWorkers),
		textSetting("burst.image", &b.Image),
		textSetting("burst.login.user", &b.Login.User),
		textSetting("burst.login.secret", &b.Login.Secret),
		listSetting("burst.countries", &b.Countries),
		switchSetting("burst.datacenter", &b.Datacenter),
		durationSetting("burst.rescue_time", &b.RescueTime),
		textSetting("burst.install", &b.Install),
		listSetting("burst.gpu.names", &b.GPU.Names),
		gigabyteSetting("burst.gpu.min_vram", &b.GPU.MinVRAMGB),
		numberSetting("burst.gpu.min_cuda", &b.GPU.MinCUDA).unlessZero(),
		gigabyteSetting("burst.disk", &b.DiskGB),
		durationSetting("burst.boot_timeout", &b.BootTimeout),
		numberSetting("burst.min_reliability", &b.MinReliability),
		switchSetting("burst.interruptible", &b.Interruptible),
		sizeSetting("burst.max_output", &b.MaxOutputMiB),
	}
}

func textSetting(key string, field *string) setting { return setting{key, field, *field}.unlessZero() }

func wholeSetting(key string, field *int) setting { return setting{key, field, strconv.Itoa(*field)} }

func numberSetting(key string, field *float64) setting {
	return setting{key, field, strconv.FormatFloat(*field, 'f', -1, 64)}
}

func switchSetting(key string, field *bool) setting {
	return setting{key, field, strconv.FormatBool(*field)}
}

func durationSetting(key string, field *Duration) setting {
	return setting{key, field, field.D().String()}
}

func sizeSetting(key string, mib *int) setting {
	return setting{key, mib, FormatSize(*mib)}.unlessZero()
}

func gigabyteSetting(key string, gib *float64) setting {
	return setting{key, gib, FormatSize(int(*gib * 1024))}.unlessZero()
}

func commandSetting(key string, field *Command) setting {
	if len(field.Argv) > 0 {
		return setting{key, field, field.Argv}
	}
	return setting{key, field, field.Shell}
}

func listSetting(key string, field *[]string) setting {
	if len(*field) == 0 {
		return setting{key: key, field: field}
	}
	return setting{key, field, *field}
}

// unlessZero is for a field whose zero value stands for a key that is not set.
func (s setting) unlessZero() setting {
	if reflect.ValueOf(s.field).Elem().IsZero() {
		s.typed = nil
	}
	return s
}

func (s setting) equals(other setting) bool { return reflect.DeepEqual(s.typed, other.typed) }

// take gives the setting's field the value that the same setting has in another Spec.
func (s setting) take(other setting) {
	reflect.ValueOf(s.field).Elem().Set(reflect.ValueOf(other.field).Elem())
}

// node returns the value as a file would have it.
func (s setting) node(at position) *node {
	switch typed := s.typed.(type) {
	case string:
		return newText(at, typed)
	case []string:
		list := &node{kind: listNode, at: at, keyAt: at}
		for _, item := range typed {
			list.items = append(list.items, newText(at, item))
		}
		return list
	case map[string]string:
		variables := newMap(at)
		for _, name := range slices.Sorted(maps.Keys(typed)) {
			variables.put(name, newText(at, typed[name]))
		}
		return variables
	}
	return &node{at: at, keyAt: at, null: true}
}
