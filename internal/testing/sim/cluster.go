package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/array"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/slurm"
)

// Slurm's defaults, and the size of a node.
const (
	killWait     = 30 * time.Second
	minJobAge    = 5 * time.Minute
	defaultTime  = 2 * time.Hour
	nodeGPUs     = 2
	largestArray = 4
)

// cluster is a Slurm on which every task takes one GPU.
type cluster struct {
	w     *world
	nodes []*node
	jobs  []*slurmJob
	// The controller does not answer until downUntil, and takes no more jobs until fullUntil.
	downUntil, fullUntil time.Duration
}

type node struct {
	*host
	used        int
	down, unfit bool
}

type slurmJob struct {
	id, name string
	run      *run
	record   record.Job
	after    *slurmJob

	stage    listing.Stage
	eligible time.Duration
	limit    time.Duration
	nodes    []*node
	tasks    []*process
	cause    record.Cause
	ended    time.Duration
	// stuck means that a node died under it, which Slurm has yet to notice.
	stuck bool
	// told are the processes to which a query has shown how it ended.
	told []*process
	// firstTold is when that first happened.
	firstTold time.Time
	// unrecalled are the times at which accounting was asked about it and did not answer.
	unrecalled []time.Duration
}

func (j *slurmJob) live() bool { return j.stage != listing.Ending && j.stage != listing.Ended }

// named returns the jobs that an id stands for: one, a whole array, or some of its elements.
func (c *cluster) named(id string) (jobs []*slurmJob) {
	whole, elements := array.SplitID(id)
	indexes, _ := array.Parse(elements)
	for _, j := range c.jobs {
		if array.WholeID(j.id) == whole && (elements == "" || indexes.Contains(j.record.Element)) {
			jobs = append(jobs, j)
		}
	}
	return jobs
}

// accept queues the jobs of one request, and returns its id.
func (c *cluster) accept(r *store.Run, jobs []record.Job) string {
	id, name := strconv.Itoa(len(c.jobs)+1), r.Home.JobName(r.ID, jobs[0].N)
	c.w.requested(name)
	c.w.logf("Slurm accepts %s as %s", name, id)
	for _, job := range jobs {
		j := &slurmJob{id: job.OwnID(id), name: name, run: c.w.runOf(r), record: job, stage: listing.Held, limit: defaultTime}
		if predecessors := c.named(job.AfterID); len(predecessors) > 0 {
			j.after = predecessors[0]
		}
		if limit := r.JobTime(job.Parts).D(); limit > 0 {
			j.limit = limit
		}
		c.jobs = append(c.jobs, j)
	}
	return id
}

// throttled reports that as many elements of a job's array run as its group allows.
func (c *cluster) throttled(j *slurmJob) bool {
	limit := j.run.Spec.Group(j.record.Group()).MaxParallel
	if limit == 0 || j.record.Array == 0 {
		return false
	}
	running := slices.DeleteFunc(c.named(array.WholeID(j.id)), func(other *slurmJob) bool { return other.nodes == nil })
	return len(running) >= limit
}

// schedule starts every job that can start.
func (c *cluster) schedule() {
	w := c.w
	for _, j := range c.jobs {
		due := j.stage == listing.Queued && j.eligible <= w.now
		awaitsPredecessor := j.after != nil && j.after.stage != listing.Ended
		clusterUp := w.now >= c.downUntil
		mayStart := due && clusterUp && !awaitsPredecessor && !c.throttled(j)
		if !mayStart || !c.place(j) {
			continue
		}
		w.logf("Slurm starts %s", j.id)
		j.stage = listing.Running
		for i, n := range j.nodes {
			p := w.supervise(n.host, j.run, j.record.N, i)
			p.atExit = append(p.atExit, func() { w.after(w.between(0, time.Second), func() { c.reap(j) }) })
			j.tasks = append(j.tasks, p)
		}
		w.after(j.limit+w.between(0, 30*time.Second), func() { c.end(j, record.Limit) })
	}
}

func (c *cluster) place(j *slurmJob) bool {
	for _, part := range j.record.Parts {
		for task := range part.Tasks(&j.run.Spec) {
			i := slices.IndexFunc(c.nodes, func(n *node) bool {
				return !n.down && n.used < nodeGPUs && !slices.Contains(strings.Split(part.Exclude, ","), n.name) &&
					(!j.record.Pinned || part.Nodes[task] == n.name)
			})
			if i < 0 {
				j.vacate()
				return false
			}
			c.nodes[i].used++
			j.nodes = append(j.nodes, c.nodes[i])
		}
	}
	return true
}

func (j *slurmJob) vacate() {
	for _, n := range j.nodes {
		n.used--
	}
	j.nodes = nil
}

// end sends every process of a job SIGTERM, and later SIGKILL.
func (c *cluster) end(j *slurmJob, cause record.Cause) {
	if !j.live() {
		return
	}
	c.w.logf("Slurm ends %s: %s", j.id, cause)
	j.stage, j.cause, j.stuck = listing.Ending, cause, false
	for _, p := range j.tasks {
		c.w.signalTask(p)
		c.w.after(killWait, p.kill)
	}
	c.reap(j)
}

// reap ends a job whose tasks have.
func (c *cluster) reap(j *slurmJob) {
	if j.stage == listing.Ended || j.stuck || slices.ContainsFunc(j.tasks, func(p *process) bool { return !p.dead }) {
		return
	}
	if j.cause == "" && !slices.ContainsFunc(j.tasks, func(p *process) bool { return p.killed }) {
		j.cause = record.Done
	}
	c.w.logf("Slurm job %s has ended: %s", j.id, j.cause)
	j.stage, j.ended = listing.Ended, c.w.now
	j.vacate()
	c.w.after(c.w.between(0, 3*time.Second), c.schedule)
}

// loseNode cuts a node's power. Its jobs are listed as running until Slurm notices.
func (c *cluster) loseNode(n *node) {
	w := c.w
	w.logf("FAULT node %s dies", n.name)
	n.down = true
	noticed := w.between(30*time.Second, 5*time.Minute)
	for _, j := range c.jobs {
		if j.stage == listing.Running && slices.Contains(j.nodes, n) {
			j.stuck = true
			w.after(noticed, func() { c.end(j, record.Lost) })
		}
	}
	for _, p := range w.living() {
		if p.host == n.host {
			p.kill()
		}
	}
	w.after(noticed+w.between(0, 5*time.Minute), func() {
		n.down = false
		c.schedule()
	})
}

func (j *slurmJob) seenBy(p *process) listing.Seen {
	seen := listing.Seen{ID: j.id, Name: j.name, Stage: j.stage}
	switch {
	case j.stage == listing.Running:
		seen.Time = spec.Duration(j.limit)
	case j.stage == listing.Ended || j.cause == record.Preempted:
		seen.Cause, seen.Detail = j.cause, "ended as "+string(j.cause)
		if len(j.told) == 0 {
			j.firstTold = epoch.Add(p.w.now)
		}
		if !slices.Contains(j.told, p) {
			j.told = append(j.told, p)
		}
	}
	return seen
}

// slurmClient is the cluster as a backend.Backend and backend.Cluster of one process.
type slurmClient struct {
	*cluster
	p *process
}

var errTimeout = errors.New("socket timed out")

// call is one request. A frozen controller carries it out when it wakes, though nobody waits any more.
func (c slurmClient) call(risk float64, do func()) error {
	c.p.brink(risk)
	c.p.pause(c.w.between(5*time.Millisecond, 200*time.Millisecond))
	if c.w.now >= c.downUntil {
		do()
		c.p.brink(risk)
		return nil
	}
	if risk > 1 && c.w.chance(0.5) {
		c.w.after(c.downUntil-c.w.now+c.w.between(0, time.Second), do)
	}
	c.p.pause(10 * time.Second)
	return errTimeout
}

func (c slurmClient) Submit(_ context.Context, r *store.Run, job *record.Job) (id string, err error) {
	w, jobs := c.w, []record.Job{*job}
	for _, member := range job.Members[min(1, len(job.Members)):] {
		jobs = append(jobs, *member)
	}
	if len(jobs) > largestArray {
		return "", fmt.Errorf("the array is too large: %w", backend.ErrTooMany)
	}
	if w.now < c.fullUntil || w.now < w.weather.fullUntil {
		return "", fmt.Errorf("the limit on submitted jobs is reached: %w", backend.ErrLater)
	}
	if w.mishap(w.weather.unclear) {
		w.logf("FAULT the submit of job %d gets no answer", job.N)
		if w.chance(w.weather.arrives) {
			w.after(w.between(0, pick(&w.scheduler, time.Second, 40*time.Second)), func() { c.accept(r, jobs) })
		}
		c.p.pause(10 * time.Second)
		return "", errTimeout
	}
	if err := c.call(40, func() { id = c.accept(r, jobs) }); err != nil {
		return "", err
	}
	return id, nil
}

func (c slurmClient) Start(_ context.Context, _ *store.Run, job *record.Job) error {
	jobs := c.named(array.WholeID(job.ID))
	return c.call(10, func() {
		for _, j := range jobs {
			if j.stage == listing.Held {
				wait := c.w.between(0, pick(&c.w.scheduler, 3*time.Second, c.w.weather.queue))
				j.stage, j.eligible = listing.Queued, c.w.now+wait
				c.w.after(wait, c.schedule)
			}
		}
	})
}

func (c slurmClient) Cancel(_ context.Context, _ *store.Run, job *record.Job) error {
	jobs := c.named(job.ID)
	return c.call(10, func() {
		for _, j := range jobs {
			c.end(j, record.Cancelled)
		}
	})
}

func (c slurmClient) List(ctx context.Context, _ backend.Query) (seen []listing.Seen, err error) {
	c.w.queried(ctx, c.p)
	err = c.call(1, func() {
		for _, j := range c.jobs {
			if j.stage != listing.Ended || c.w.now-j.ended < minJobAge {
				seen = append(seen, j.seenBy(c.p))
			}
		}
	})
	return seen, err
}

func (c slurmClient) Recall(_ context.Context, ids []string) (seen []listing.Seen, err error) {
	c.p.brink(1)
	if c.w.weather.accounting && c.w.mishap(c.w.weather.unclear) {
		c.w.logf("FAULT accounting does not answer")
		for _, id := range ids {
			for _, j := range c.named(id) {
				j.unrecalled = append(j.unrecalled, c.w.now)
			}
		}
		return nil, errTimeout
	}
	for _, id := range ids {
		for _, j := range c.named(id) {
			if c.w.weather.accounting {
				seen = append(seen, j.seenBy(c.p))
			}
		}
	}
	return seen, nil
}

func (c slurmClient) Inventory(context.Context) (nodes []slurm.Node, partitions []slurm.Partition, err error) {
	err = c.call(1, func() {
		for _, n := range c.nodes {
			free, state := nodeGPUs-n.used, "MIXED"
			if n.down {
				free, state = 0, "DOWN"
			}
			nodes = append(nodes, slurm.Node{
				Name: n.name, State: state, Usable: !n.down, CPUs: 4 * nodeGPUs, FreeCPUs: 4 * free, ThreadsPerCore: 1,
				GPUs: []slurm.GPU{{Type: "a100", Total: nodeGPUs, Free: free}}, Partitions: []string{"main"},
			})
		}
		partitions = []slurm.Partition{{Name: "main", State: "UP", Default: true, DefaultTime: defaultTime}}
	})
	return nodes, partitions, err
}

// FailedNodes finds none, since launching never fails here.
func (slurmClient) FailedNodes(context.Context, string) ([]string, error) { return nil, nil }
