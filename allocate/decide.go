package allocate

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	// patience is how long smaller requests may pass one that waits for room under MaxGPUs.
	// After that, what comes free is kept for it. Once a job is submitted, Slurm's own priority
	// and backfill keep it from starving.
	patience = 10 * time.Minute
	// Tasks that must queue are cut into about fewPieces jobs, and never have more than
	// mostPieces queued: a small job starts sooner, but each one costs the scheduler.
	fewPieces  = 8
	mostPieces = 64
)

// Decide plans the requests, by priority and then by age. What fits now becomes one job, or as few as Max allows. The rest
// is submitted too, to gain age in Slurm's queue, in pieces that can each start alone. Tasks wait
// in fedsub's own queue if Limits say so, if they are too few to make a job of Min, if their request
// already has 64 jobs queued, or if Refuse would refuse it.
func Decide(snapshot Snapshot, now time.Time) Plan {
	p := planner{cluster: newCluster(snapshot), limits: snapshot.Limits, used: snapshot.Used, now: now, queued: map[string]int{}}
	p.plan.Jobs = make([]Job, 0, 2*len(snapshot.Requests))
	p.idle = sync.OnceValue(func() *cluster { return newCluster(emptied(snapshot)) })
	p.honour(snapshot.Claims)
	for _, claim := range snapshot.Claims {
		if claim.Request != "" {
			p.queued[claim.Request]++
		}
	}
	// Sorted requests lie scattered in memory. Copying a batch at a time lets the processor fetch
	// them side by side, not one per search.
	const batchSize = 32
	batch, parts := make([]Request, batchSize), make([]Part, batchSize)
	for turns := range slices.Chunk(inOrder(snapshot.Requests), batchSize) {
		for i, turn := range turns {
			batch[i] = *turn.request
			if len(batch[i].Parts) == 1 {
				parts[i], batch[i].Parts = batch[i].Parts[0], parts[i:i+1]
			}
		}
		for i := range turns {
			p.serve(&batch[i])
		}
	}
	return p.plan
}

// turn holds a request's sort key, so that sorting does not chase pointers.
type turn struct {
	priority int
	since    int64
	request  *Request
}

// inOrder leaves out requests for nothing.
func inOrder(requests []Request) []turn {
	turns := make([]turn, 0, len(requests))
	for i := range requests {
		if r := &requests[i]; r.tasks() > 0 {
			turns = append(turns, turn{r.Priority, r.Since.UnixMicro(), r})
		}
	}
	slices.SortFunc(turns, func(a, b turn) int {
		switch {
		case a.priority != b.priority:
			return cmp.Compare(b.priority, a.priority)
		case a.since != b.since:
			return cmp.Compare(a.since, b.since)
		}
		return cmp.Or(a.request.Since.Compare(b.request.Since), cmp.Compare(a.request.ID, b.request.ID))
	})
	return turns
}

type planner struct {
	*cluster
	limits   Limits
	used     Used
	now      time.Time
	queued   map[string]int // claims by request
	starving string         // describes the first request to have run out of patience
	plan     Plan
	idle     func() *cluster // the usable nodes with nothing on them
}

func (p *planner) serve(r *Request) {
	smallest := r.smallest()
	if err := p.refuse(smallest, p.limits); err != nil {
		p.wait(r, r.tasks(), "cannot run: "+err.Error())
		return
	}
	if reason := p.held(r, smallest); reason != "" {
		p.wait(r, r.tasks(), reason)
		return
	}
	if len(r.Parts) > 1 {
		p.serveGang(r)
		return
	}
	shape, least, left := r.Parts[0].Shape, smallest[0].Tasks, r.Parts[0].Tasks
	if r.capped(least) < least {
		least = 1 // no job is of use alone, so each counts on the others
	}
	if p.limits.MaxGPUs > 0 && shape.GPUs > 0 {
		left = min(left, (p.limits.MaxGPUs-p.used.GPUs)/shape.GPUs)
	}
	overLimit := r.Parts[0].Tasks - left

	left = p.start(r, least, left)
	left = p.queue(r, least, left)
	if left+overLimit == 0 {
		return
	}
	reason := p.held(r, smallest)
	switch {
	case reason != "":
	case left+overLimit < least:
		reason = fmt.Sprintf("%d left over, and a job needs %d tasks to be of use alone", left+overLimit, least)
	case left < least:
		reason = p.overGPUs((left + overLimit) * shape.GPUs)
	default:
		reason = fmt.Sprintf("%d more tasks follow once some of its %d queued jobs start", left+overLimit, mostPieces)
	}
	p.wait(r, left+overLimit, reason)
}

// start submits those of left tasks that fit now, and returns how many remain.
func (p *planner) start(r *Request, least, left int) int {
	for {
		want := r.capped(left)
		found := p.find(r.Parts[0].Shape, least, want, r.Placement)
		if len(found) == 0 {
			return left
		}
		hosts := p.take(found)
		p.submit(r, Job{Tasks: []int{len(hosts)}, Nodes: [][]string{hosts}, Fits: true})
		left -= len(hosts)
		outOfJobs := p.limits.MaxJobs > 0 && p.used.Jobs >= p.limits.MaxJobs
		if len(hosts) < want || left < least || outOfJobs {
			return left
		}
	}
}

// held returns why the limits leave no room for a job of these parts, or "".
func (p *planner) held(r *Request, parts []Part) string {
	if p.limits.MaxJobs > 0 && p.used.Jobs >= p.limits.MaxJobs {
		return fmt.Sprintf("max_jobs is %d, with %d queued or running", p.limits.MaxJobs, p.used.Jobs)
	}
	need := gpusOf(parts)
	switch {
	case p.limits.MaxGPUs <= 0 || need == 0:
		return ""
	case p.used.GPUs+need > p.limits.MaxGPUs:
		if p.starving == "" && p.now.Sub(r.Since) >= patience {
			p.starving = fmt.Sprintf("%s, which needs %d and is ahead", r.ID, need)
		}
		return p.overGPUs(need)
	case p.starving != "":
		return fmt.Sprintf("max_gpus is %d, and the %d not in use are kept for %s", p.limits.MaxGPUs, p.limits.MaxGPUs-p.used.GPUs, p.starving)
	}
	return ""
}

func (p *planner) overGPUs(need int) string {
	return fmt.Sprintf("needs %s; max_gpus is %d, with %d queued or running", count(need, "GPU"), p.limits.MaxGPUs, p.used.GPUs)
}

// queue submits up to left tasks in pieces of at least least, and returns how many remain.
func (p *planner) queue(r *Request, least, left int) int {
	if left < least {
		return left
	}
	slots := mostPieces - p.queued[r.ID]
	if p.limits.MaxJobs > 0 {
		slots = min(slots, p.limits.MaxJobs-p.used.Jobs)
	}
	if slots <= 0 {
		return left
	}
	shape := r.Parts[0].Shape
	perNode, whole := p.capacity(shape)
	quarter := whole / 4
	perNode, whole = r.capped(perNode), r.capped(whole)
	// A piece stays within one node, unless there would be too many. Even then it takes no more
	// than a quarter of the cluster, or it would hardly ever start.
	largest := max(least, min(whole, max(perNode, quarter)))
	size := min(ceilDiv(left, fewPieces), perNode)
	if r.Max > 0 && r.Max < r.Min {
		size = largest // they must all run at once, so smaller pieces would gain nothing
	}
	size = max(least, min(largest, max(size, ceilDiv(left, slots))))
	pieces := min(slots, ceilDiv(left, size), left/least)
	if least > 1 { // better a larger piece than a remainder that is too small for a job
		largest = max(largest, min(whole, 2*least-1))
	}
	for previous, reason := 0, ""; pieces > 0; pieces-- {
		tasks := min(largest, ceilDiv(left, pieces))
		if tasks != previous {
			previous, reason = tasks, p.shortfall(shape, tasks)
		}
		p.submit(r, Job{Tasks: []int{tasks}, Reason: reason})
		left -= tasks
	}
	return left
}

func (p *planner) submit(r *Request, job Job) {
	job.Request = r.ID
	job.Pinned = job.Pinned || job.Fits && r.Placement.pins()
	job.Exclude = make([]string, len(r.Parts))
	for i := range r.Parts {
		shape := &r.Parts[i].Shape
		p.used.GPUs += job.Tasks[i] * shape.GPUs
		if shape.Nodelist == "" {
			job.Exclude[i] = shape.Exclude
			continue
		}
		route := p.route(shape)
		job.Exclude[i] = route.exclude
		if len(p.nodes) == 0 {
			if !job.Pinned {
				job.Pinned, job.Nodes = true, make([][]string, len(r.Parts))
			}
			job.Nodes[i] = route.deal(job.Tasks[i])
		}
	}
	p.used.Jobs++
	p.plan.Jobs = append(p.plan.Jobs, job)
}

func (p *planner) wait(r *Request, tasks int, reason string) {
	p.plan.Waits = append(p.plan.Waits, Wait{r.ID, tasks, reason})
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
