package spec

import (
	"errors"
	"regexp"
	"slices"
)

// OwnsJob reports that each of the group's tasks has a job to itself, and is not packed with others.
func (g *Group) OwnsJob() bool { return g.Slots || g.Script != nil || g.Resources.Nodes > 0 }

// MayStartSteps reports that a worker's command may leave steps running on other nodes, which only
// the end of its job is sure to stop.
func (g *Group) MayStartSteps() bool { return g.Script != nil || g.Resources.Nodes > 1 }

// MayBePinned reports that fedsub may choose the nodes of the group's jobs, which then cannot be one array.
func (g *Group) MayBePinned() bool {
	return g.Script == nil && (g.Slurm.Placement != Auto || g.Slurm.Nodelist != "")
}

// manyWorkers is the most that start all at once where no scheduler rations them.
const manyWorkers = 1000

// enoughSlots is how many slots are better than packed jobs, which would hold idle resources, even
// if they are fewer than the workers.
const enoughSlots = 100

// setsNodes matches sbatch's --nodes among slurm.options.
var setsNodes = regexp.MustCompile(`^\s*(-N|--nodes\b)`)

// ChooseSlots decides which groups run in slots. The backend must not be auto. maxJobs is the
// configuration's slurm.max_jobs. A group that has slots keeps them, since its ranks may lack cells.
func (s *Spec) ChooseSlots(maxJobs int) {
	s.Groups = slices.Clone(s.Groups)
	for i := range s.Groups {
		g := &s.Groups[i]
		g.Slots = g.Slots || s.runsInSlots(g, maxJobs)
	}
}

func (s *Spec) runsInSlots(g *Group, maxJobs int) bool {
	independent := g.Gang == "" && !s.inRounds(g)
	switch {
	case !independent || g.Script != nil || g.Count == 1 || s.remote():
		return false
	case g.MaxParallel > 0 || g.Count > manyWorkers:
		return true
	}
	// In these cases the user has said how the workers are to lie together, or packing lets more of them run.
	laidOut := g.Slurm.Placement != Auto || slices.ContainsFunc(g.Slurm.Options, setsNodes.MatchString)
	tooFewJobs := maxJobs > 0 && maxJobs < min(enoughSlots, (g.Count+g.Resources.Sharing()-1)/g.Resources.Sharing())
	return s.Backend == Slurm && !laidOut && !tooFewJobs
}

// CheckBackend refuses a worker that spans nodes, where auto has turned out not to mean Slurm.
func (s *Spec) CheckBackend() error {
	for _, g := range s.Groups {
		if g.Resources.Nodes > 1 && s.Backend != Slurm {
			return errors.New("resources.nodes needs Slurm, and sbatch is not on PATH; submit from a login node, or leave the key out")
		}
	}
	return nil
}

// inRounds reports whether a group trains or evaluates.
func (s *Spec) inRounds(g *Group) bool {
	return s.Federate != nil && (g.Name == s.Federate.Group || g.Name == EvaluateGroup)
}

// checkOwnJobs refuses what does not go with script, resources.nodes or max_parallel.
func (r *resolver) checkOwnJobs() {
	for i := range r.Groups {
		g := &r.Groups[i]
		c := r.sources[g.Name]
		if g.Script != nil && r.inRounds(g) {
			c.at("script").fail("the federated group runs a command for each round; write command, with resources.nodes if it spans nodes")
		}
		if g.MaxParallel > 0 && (g.Gang != "" || r.inRounds(g)) {
			if typed := c.at("max_parallel"); typed.own() && g.Name != EvaluateGroup {
				typed.fail("these workers have to run together; lower count instead")
			}
			g.MaxParallel = 0
		}
		if g.Script == nil {
			r.checkNodes(g, c)
		}
	}
}

func (r *resolver) checkNodes(g *Group, c cursor) {
	nodes, res := c.at("resources").at("nodes"), g.Resources
	switch {
	case res.Nodes == 0:
	case r.Backend != Auto && r.Backend != Slurm:
		if res.Nodes > 1 {
			nodes.fail("only the backend slurm lets a worker span nodes; leave the key out")
		}
		g.Resources.Nodes, g.Resources.TasksPerNode = 0, 0
	case g.Gang != "":
		nodes.fail("a gang's members are one task each; use a gang, or one worker with nodes and srun")
	case res.GPUs != float64(res.WholeGPUs()):
		nodes.fail("a worker with nodes of its own cannot share a GPU; ask for whole ones")
	case g.Slurm.Placement != Auto:
		nodes.fail("Slurm chooses the nodes of such a worker; leave slurm.placement out")
	case g.Container != nil && res.Nodes > 1:
		nodes.fail("srun does not work inside a container; leave container out, and write it in the command, as in: srun apptainer exec IMAGE ...")
	case res.CPUs%max(res.TasksPerNode, 1) != 0:
		c.at("resources").at("cpus").fail("%d CPUs on each node do not divide among its %d tasks; write a multiple", res.CPUs, res.TasksPerNode)
	}
}
