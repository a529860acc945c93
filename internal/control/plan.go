package control

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fedsub/fedsub/allocate"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/slurm"
)

// maxReplans is how often a pinned job is planned again before Slurm is left to choose.
const maxReplans = 3

// demand is one run's want, and what is decided for it.
type demand struct {
	run   *store.Run
	state *store.State
	want  *store.Want

	jobs []*store.Job
	// reason says why the workers that got no job wait, and refusal why they never could run.
	reason  string
	refusal error
}

func (d *demand) neverRuns() error {
	if len(d.run.Spec.Groups) == 1 {
		return fmt.Errorf("this can never run: %w", d.refusal)
	}
	return fmt.Errorf("group %s can never run: %w", d.want.Parts[0].Group, d.refusal)
}

// load is what this home's live jobs hold.
type load struct {
	used   allocate.Used
	claims []allocate.Claim
	// localGPUs are the cards of this machine that are handed out.
	localGPUs []string
	// hosts are the jobs on each of the user's own machines.
	hosts map[string][]*store.Remote
}

// add counts a run's jobs.
func (l *load) add(r *store.Run, s *store.State) {
	for _, job := range s.Jobs {
		if job.Started.IsZero() && s.Job(job.After) != nil {
			l.used.Jobs++ // a successor will have the GPUs of the job before it
		} else {
			l.addJob(r, job)
		}
	}
}

func (l *load) addJob(r *store.Run, job *store.Job) {
	switch job.Backend {
	case spec.SSH:
		if l.hosts == nil {
			l.hosts = map[string][]*store.Remote{}
		}
		l.hosts[job.Remote.Host] = append(l.hosts[job.Remote.Host], job.Remote)
	case spec.Local:
		for _, part := range job.Parts {
			if !job.Spent {
				l.localGPUs = append(l.localGPUs, part.GPUs...)
			}
		}
	case spec.Slurm:
		l.used.Jobs++
		for _, part := range job.Parts {
			p := slurmPart(r, part)
			l.used.GPUs += p.Tasks * p.Shape.GPUs
			if job.Started.IsZero() && job.Running.IsZero() && job.Stop == "" {
				l.claims = append(l.claims, allocate.Claim{Request: requestID(r, job.Parts), Shape: p.Shape, Tasks: p.Tasks, Nodes: part.Nodes})
			}
		}
	}
}

// mark changes whenever a want that had to wait might no longer have to.
func (l *load) mark() string {
	hosts := 0
	for _, jobs := range l.hosts {
		hosts += len(jobs)
	}
	return fmt.Sprint(l.used.Jobs, l.used.GPUs, len(l.localGPUs), hosts)
}

func requestID(r *store.Run, parts []store.Part) string { return r.ID + "/" + parts[0].Group }

// slurmPart describes workers as Slurm tasks. Workers that share a GPU are one task.
func slurmPart(r *store.Run, part store.Part) allocate.Part {
	g := r.Spec.Group(part.Group)
	sharing := min(g.Resources.Sharing(), len(part.Ranks))
	return allocate.Part{Tasks: len(part.Tasks(&r.Spec)), Shape: allocate.Shape{
		CPUs: g.Resources.CPUs * sharing, MemoryMiB: g.Resources.MemoryMiB * sharing,
		GPUs: g.Resources.WholeGPUs(), GPUType: g.Resources.GPUType,
		Partition: g.Slurm.Partition, Constraint: g.Slurm.Constraint, Nodelist: g.Slurm.Nodelist, Exclude: g.Slurm.Exclude,
		Time: r.JobTime([]store.Part{part}).D(),
	}}
}

// minTasks is the want's Min in tasks.
func (d *demand) minTasks(whole bool) int {
	tasks := 0
	for _, part := range d.want.Parts {
		tasks += len(part.Tasks(&d.run.Spec))
	}
	if sharing := d.run.Spec.Group(d.want.Parts[0].Group).Resources.Sharing(); d.want.Min > 0 && !whole {
		return min((d.want.Min+sharing-1)/sharing, tasks)
	}
	return tasks
}

func (d *demand) request(exclude []string, whole bool) allocate.Request {
	first := d.want.Parts[0].Group
	request := allocate.Request{
		ID: requestID(d.run, d.want.Parts), Priority: d.run.Spec.Priority, Since: d.state.Since, Min: d.minTasks(whole),
	}
	if d.state.Groups[first].Replans < maxReplans {
		request.Placement = allocate.Placement(d.run.Spec.Group(first).Slurm.Placement)
	}
	for _, part := range d.want.Parts {
		p := slurmPart(d.run, part)
		p.Shape.Exclude = strings.Trim(p.Shape.Exclude+","+strings.Join(exclude, ","), ",")
		request.Parts = append(request.Parts, p)
	}
	return request
}

// take makes a job of the first tasks of each part that have none yet.
func (d *demand) take(tasks []int) *store.Job {
	job := &store.Job{Backend: d.want.Backend, After: d.want.After}
	for i, part := range d.want.Parts {
		taken := 0
		for _, earlier := range d.jobs {
			taken += len(earlier.Parts[i].Ranks)
		}
		rest := part.Ranks[taken:]
		n := min(tasks[i]*d.run.Spec.Group(part.Group).Resources.Sharing(), len(rest))
		job.Parts = append(job.Parts, store.Part{Group: part.Group, Ranks: slices.Clone(rest[:n])})
	}
	d.jobs = append(d.jobs, job)
	return job
}

// inventory is the cluster as Slurm shows it.
type inventory struct {
	nodes      []slurm.Node
	partitions []slurm.Partition
}

// planSlurm turns demands into jobs. foreign are the claims of other users.
func planSlurm(demands []*demand, cluster inventory, l *load, foreign []allocate.Claim, limits spec.SlurmConfig, now time.Time) {
	snapshot := allocate.Snapshot{
		Nodes: cluster.nodes, Partitions: cluster.partitions, Claims: slices.Concat(foreign, l.claims),
		Limits: allocate.Limits{MaxJobs: limits.MaxJobs, MaxGPUs: limits.MaxGPUs}, Used: l.used,
	}
	byID := map[string]*demand{}
	for _, d := range demands {
		if d.want.After != 0 {
			continue
		}
		request := d.request(d.want.Unfit, false)
		if err := allocate.Refuse(snapshot, request); err != nil {
			if d.refusal = err; len(d.want.Unfit) > 0 {
				d.refusal = fmt.Errorf("%w, as %s failed the GPU check", err, strings.Join(d.want.Unfit, ", "))
			}
			continue
		}
		// Wishes are granted as far as they leave the request possible.
		wary := slices.Concat(d.want.Unfit, d.want.Suspect)
		for _, better := range []allocate.Request{d.request(wary, false), d.request(d.want.Unfit, d.want.Whole), d.request(wary, d.want.Whole)} {
			if (d.want.Whole || len(d.want.Suspect) > 0) && allocate.Refuse(snapshot, better) == nil {
				request = better
			}
		}
		byID[request.ID] = d
		snapshot.Requests = append(snapshot.Requests, request)
	}
	plan := allocate.Decide(snapshot, now)
	for _, planned := range plan.Jobs {
		d := byID[planned.Request]
		job := d.take(planned.Tasks)
		job.Pinned, job.Fits, job.Forecast, job.Wait = planned.Pinned, planned.Fits, planned.Reason, planned.Reason
		for i := range job.Parts {
			if job.Parts[i].Exclude = planned.Exclude[i]; planned.Nodes != nil {
				job.Parts[i].Nodes = planned.Nodes[i]
			}
		}
		l.addJob(d.run, job)
	}
	for _, wait := range plan.Waits {
		byID[wait.Request].reason = wait.Reason
	}
	for _, d := range demands {
		if d.want.After != 0 {
			planSuccessor(d, snapshot, l, limits)
		}
	}
}

// planSuccessor asks for what the job before has, on whichever nodes are free by then.
func planSuccessor(d *demand, snapshot allocate.Snapshot, l *load, limits spec.SlurmConfig) {
	before := d.state.Job(d.want.After)
	if limits.MaxJobs > 0 && l.used.Jobs >= limits.MaxJobs {
		d.reason = fmt.Sprintf("slurm.max_jobs is %d", limits.MaxJobs)
		return
	}
	avoid := d.want.Unfit
	if wary := slices.Concat(avoid, d.want.Suspect); len(d.want.Suspect) > 0 && allocate.Refuse(snapshot, d.request(wary, true)) == nil {
		avoid = wary
	}
	job := d.take([]int{d.minTasks(true)})
	job.AfterID = before.ID
	job.Parts[0].Exclude = strings.Trim(before.Parts[0].Exclude+","+strings.Join(avoid, ","), ",")
	l.used.Jobs++
}

// inTurn sorts demands by priority, then by age.
func inTurn(demands []*demand) {
	slices.SortStableFunc(demands, func(a, b *demand) int {
		return cmp.Or(cmp.Compare(b.run.Spec.Priority, a.run.Spec.Priority), a.state.Since.Compare(b.state.Since))
	})
}

// planLocal hands out this machine's GPUs. CPUs and memory are shared, as on any laptop, and where
// there are no GPUs at all, workers run without.
func planLocal(demands []*demand, cards func(*store.Run) []string, l *load) {
	inTurn(demands)
	blocked := "" // an earlier demand that waits, and that later ones must not starve
	for _, d := range demands {
		var tasks, each []int
		need := 0
		for _, part := range d.want.Parts {
			tasks = append(tasks, len(part.Tasks(&d.run.Spec)))
			each = append(each, d.run.Spec.Group(part.Group).Resources.WholeGPUs())
			need += tasks[len(tasks)-1] * each[len(each)-1]
		}
		var all []string
		if need > 0 {
			all = cards(d.run)
		}
		if len(d.want.Unfit) > 0 {
			d.refusal = errors.New("this machine failed the GPU check; `fedsub status` has the details")
			continue
		} else if len(all) == 0 {
			d.take(tasks)
			continue
		}
		free := slices.DeleteFunc(slices.Clone(all), func(card string) bool { return slices.Contains(l.localGPUs, card) })
		least := need
		if len(tasks) == 1 {
			least, tasks[0] = d.minTasks(false)*each[0], min(tasks[0], len(free)/each[0])
		}
		switch {
		case least > len(all):
			d.refusal = fmt.Errorf("it needs %d GPUs at once and this machine has %d; lower `count`, or share with a fraction such as `gpus: 0.25`", least, len(all))
			continue
		case blocked != "":
			d.reason = "its GPUs are promised to " + blocked
			continue
		case need > len(free):
			d.reason = fmt.Sprintf("it needs %d GPUs and %d of this machine's %d are free", need, len(free), len(all))
			if least > len(free) {
				blocked = d.run.ID
				continue
			}
		}
		// Batch workers get a job each, so that each frees its GPU when it is done.
		pieces := [][]int{tasks}
		if d.want.Min == 1 && d.run.Batch(d.want.Parts[0].Group) {
			pieces = slices.Repeat([][]int{{1}}, tasks[0])
		}
		for _, piece := range pieces {
			job := d.take(piece)
			for i := range job.Parts {
				n := piece[i] * each[i]
				job.Parts[i].GPUs, free = slices.Clone(free[:n]), free[n:]
			}
			l.addJob(d.run, job)
		}
	}
}
