package allocate

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/slurm"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

var (
	a100 = Shape{GPUs: 1, GPUType: "a100"}
	cpu  = Shape{CPUs: 2}
)

// site is a small cluster with so many GPUs free on a1 and a2.
func site(a1, a2 int, requests ...Request) Snapshot {
	node := func(name string, cpus, memory, threads int, gpus ...slurm.GPU) slurm.Node {
		return slurm.Node{
			Name: name, Usable: true, CPUs: cpus, FreeCPUs: cpus, MemoryMiB: memory, FreeMemoryMiB: memory,
			ThreadsPerCore: threads, GPUs: gpus, Partitions: []string{"main", "long"},
		}
	}
	s := Snapshot{Requests: requests, Nodes: []slurm.Node{
		node("a1", 16, 64000, 1, slurm.GPU{Type: "a100", Total: 4, Free: a1}),
		node("a2", 16, 64000, 1, slurm.GPU{Type: "a100", Total: 4, Free: a2}),
		node("v1", 8, 32000, 1, slurm.GPU{Type: "v100", Total: 2, Free: 2}, slurm.GPU{Type: "1g.10gb", Total: 7, Free: 7, Slice: true}),
		node("c1", 8, 16000, 2),
	}, Partitions: []slurm.Partition{
		{Name: "main", State: "UP", Default: true, MaxTime: 24 * time.Hour},
		{Name: "long", State: "UP", MaxTime: 96 * time.Hour, MaxNodes: 1},
	}}
	s.Nodes[0].Features, s.Nodes[1].Features = []string{"ib", "amd"}, []string{"ib"}
	return s
}

func request(id string, shape Shape, tasks, least int) Request {
	return Request{ID: id, Since: now, Parts: []Part{{shape, tasks}}, Min: least}
}

func placed(r Request, placement Placement) Request {
	r.Placement = placement
	return r
}

func gang(parts ...Part) Request { return Request{ID: "g", Since: now, Parts: parts} }

func changed(s Snapshot, change func(*Snapshot)) Snapshot {
	change(&s)
	return s
}

func outline(plan Plan) (lines []string) {
	for _, job := range plan.Jobs {
		line := fmt.Sprint(job.Request, " ", job.Tasks)
		if job.Pinned {
			line += " pinned"
		}
		if job.Nodes != nil {
			line += fmt.Sprint(" ", job.Nodes)
		}
		if exclude := strings.Join(job.Exclude, ""); exclude != "" {
			line += " not " + exclude
		}
		if !job.Fits {
			line += " queues: " + job.Reason
		}
		lines = append(lines, line)
	}
	for _, wait := range plan.Waits {
		lines = append(lines, fmt.Sprint(wait.Request, " ", wait.Tasks, " wait: ", wait.Reason))
	}
	return lines
}

func TestDecide(t *testing.T) {
	onA1 := func(s Shape) Shape { s.Nodelist = "a1"; return s }
	for name, c := range map[string]struct {
		snapshot Snapshot
		want     []string
	}{
		"what fits is one job, the rest queues": {site(1, 2, request("r", a100, 5, 1)), []string{
			"r [3] [[a2 a2 a1]]",
			"r [1] queues: needs 1 a100 GPU in partition main, with 0 free",
			"r [1] queues: needs 1 a100 GPU in partition main, with 0 free"}},
		"no job is below the quorum": {site(1, 2, request("r", a100, 6, 4)), []string{
			"r [6] queues: needs 6 a100 GPUs in partition main, with 3 free"}},
		"a remainder below the quorum waits": {site(4, 0, request("r", a100, 6, 4)), []string{
			"r [4] [[a1 a1 a1 a1]]", "r 2 wait: 2 left over, and a job needs 4 tasks to be of use alone"}},
		"pack":   {site(4, 1, placed(request("r", a100, 3, 1), Pack)), []string{"r [3] pinned [[a1 a1 a2]]"}},
		"spread": {site(3, 4, placed(request("r", a100, 3, 1), Spread)), []string{"r [3] pinned [[a2 a2 a1]]"}},
		"priority, then age": {site(2, 0, request("new", a100, 1, 1),
			Request{ID: "old", Since: now.Add(-time.Second), Parts: []Part{{a100, 1}}},
			Request{ID: "urgent", Priority: 1, Since: now, Parts: []Part{{a100, 1}}}), []string{
			"urgent [1] [[a1]]", "old [1] [[a1]]", "new [1] queues: needs 1 a100 GPU in partition main, with 0 free"}},
		"claims are honoured": {changed(site(4, 4, request("r", a100, 2, 2)), func(s *Snapshot) {
			s.Claims = []Claim{{Shape: a100, Tasks: 8}, {Shape: a100, Tasks: 4}, {Shape: a100, Tasks: 3, Nodes: []string{"a1", "a1", "a1"}}}
		}), []string{"r [2] queues: needs 2 a100 GPUs in partition main, with 1 free"}},
		"free GPUs are on different nodes": {site(1, 1, request("r", Shape{GPUs: 2, GPUType: "a100"}, 1, 1)), []string{
			"r [1] queues: needs room for 1 task of 2 a100 GPUs + 1 CPU in partition main, with room for 0"}},
		"a slice is not a GPU": {site(0, 0, request("a", Shape{GPUs: 1}, 3, 3), request("b", Shape{GPUs: 1, GPUType: "1g.10gb"}, 1, 1)), []string{
			"a [3] queues: needs 3 GPUs in partition main, with 2 free", "b [1] [[v1]]"}},
		"a core is booked whole, off the GPU nodes": {site(4, 4, request("a", Shape{CPUs: 5}, 1, 1), request("b", Shape{CPUs: 3}, 1, 1)), []string{
			"a [1] [[c1]]", "b [1] [[a1]]"}},
		"a drained node counts for nothing, but may return": {changed(site(4, 4, request("r", a100, 8, 8)), func(s *Snapshot) { s.Nodes[0].Usable = false }), []string{
			"r [8] queues: needs 8 a100 GPUs in partition main, with 4 free"}},
		"a partition is down": {changed(site(4, 4, request("r", a100, 1, 1)), func(s *Snapshot) { s.Partitions[0].State = "DOWN" }), []string{
			"r [1] queues: needs room for 1 task in partition main, which is DOWN"}},
		"the partition whose time allows it": {site(2, 3, request("r", Shape{GPUs: 1, Partition: "main,long", Time: 48 * time.Hour}, 3, 3)), []string{
			"r [3] [[a2 a2 a2]]"}},
		"nodelist becomes exclude": {site(4, 4, request("r", Shape{Nodelist: "a[1-2]", Exclude: "a1"}, 1, 1)), []string{"r [1] [[a2]] not a1,v1,c1"}},
		"constraint":               {site(4, 1, request("r", Shape{GPUs: 1, Constraint: "(intel|amd)&ib"}, 1, 1)), []string{"r [1] [[a1]]"}},
		"a constraint for Slurm": {site(4, 4, placed(request("r", Shape{Constraint: "[ib*2]"}, 2, 2), Pack)), []string{
			`r [2] queues: leaves 2 tasks to Slurm: only Slurm can evaluate the constraint "[ib*2]"`}},
		"a hidden partition": {site(4, 4, request("r", Shape{Partition: "secret"}, 1, 1)), []string{
			"r [1] queues: leaves 1 task to Slurm: no nodes of partition secret are visible"}},
		"hidden nodes": {Snapshot{Requests: []Request{request("a", a100, 99, 99), request("b", Shape{Nodelist: "n[1-3]", Exclude: "n2"}, 3, 3)}}, []string{
			"a [99] queues: leaves 99 tasks to Slurm: the site does not show its nodes",
			"b [3] pinned [[n1 n1 n3]] not n2 queues: leaves 3 tasks to Slurm: the site does not show its nodes"}},
		"max_gpus": {changed(site(4, 4, request("a", a100, 5, 1), request("b", cpu, 1, 1)), func(s *Snapshot) { s.Limits.MaxGPUs, s.Used.GPUs = 3, 1 }), []string{
			"a [2] [[a1 a1]]", "b [1] [[c1]]", "a 3 wait: needs 1 GPU; max_gpus is 3, with 3 queued or running"}},
		"max_jobs makes fewer, larger pieces": {changed(site(0, 0, request("a", a100, 9, 1)), func(s *Snapshot) { s.Limits.MaxJobs, s.Used.Jobs = 2, 1 }), []string{
			"a [4] queues: needs 4 a100 GPUs in partition main, with 0 free", "a 5 wait: max_jobs is 2, with 2 queued or running"}},
		"a gang's parts get nodes of their own": {site(4, 4, gang(Part{Shape{CPUs: 10}, 1}, Part{a100, 2})), []string{
			"g [1 2] [[a2] [a1 a1]]"}},
		"a gang that does not fit takes nothing": {site(2, 0, gang(Part{a100, 2}, Part{a100, 1}), request("r", a100, 2, 2)), []string{
			"g [2 1] queues: its 2 parts start together, and part 2 needs 1 a100 GPU in partition main, with 0 free", "r [2] [[a1 a1]]"}},
		"a gang that must share a node is pinned": {site(4, 4, gang(Part{onA1(cpu), 1}, Part{onA1(a100), 2})), []string{
			"g [1 2] pinned [[a1] [a1 a1]] not a2,v1,c1a2,v1,c1"}},
		"so is one that Slurm could block with its first choice": {site(4, 4, gang(Part{Shape{GPUs: 1}, 5}, Part{a100, 4})), []string{
			"g [5 4] pinned [[a2 a2 a2 a2 v1] [a1 a1 a1 a1]]"}},
		"also when it has to queue": {site(0, 0, gang(Part{a100, 5}, Part{a100, 3})), []string{
			"g [5 3] pinned [[a1 a1 a1 a1 a2] [a2 a2 a2]] queues: its 2 parts start together, and part 1 needs 5 a100 GPUs in partition main, with 0 free"}},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(c.want, outline(Decide(c.snapshot, now))); diff != "" {
				t.Error(diff)
			}
		})
	}
}

// One small job ends and another arrives each minute, so room for the large one never comes by chance.
func TestSmallJobsPassALargeOneButDoNotStarveIt(t *testing.T) {
	large, running, passed := request("large", a100, 4, 4), 4, 0
	for minute := range 30 {
		running--
		at := now.Add(time.Duration(minute) * time.Minute)
		s := site(4, 4, large, Request{ID: "small", Since: at, Parts: []Part{{a100, 1}}})
		s.Limits.MaxGPUs, s.Used.GPUs = 4, running
		for _, job := range Decide(s, at).Jobs {
			if job.Request == "large" {
				if passed == 0 {
					t.Error("no small job passed")
				}
				return
			}
			running, passed = running+1, passed+1
		}
	}
	t.Error("the large job starved")
}

func TestARequestDoesNotFloodTheQueueOverManyDecisions(t *testing.T) {
	s := site(0, 0, request("r", a100, 100000, 1))
	for range 3 {
		for _, job := range Decide(s, now).Jobs {
			s.Claims = append(s.Claims, Claim{Request: "r", Shape: a100, Tasks: job.Tasks[0]})
			s.Requests[0].Parts[0].Tasks -= job.Tasks[0]
		}
	}
	if len(s.Claims) != 64 || slices.ContainsFunc(s.Claims, func(c Claim) bool { return c.Tasks != 4 }) {
		t.Errorf("want 64 jobs of one node each, got %v", s.Claims)
	}
}

func TestRefuse(t *testing.T) {
	s := site(0, 0)
	s.Nodes[0].Usable, s.Limits.MaxGPUs = false, 9
	one := func(shape Shape) Request { return request("r", shape, 1, 1) }
	for _, c := range []struct {
		request Request
		want    string
	}{
		{request("r", a100, 8, 8), ""},
		{request("r", a100, 800, 1), ""},
		{one(Shape{Partition: "main,secret", CPUs: 99}), ""},
		{one(Shape{Constraint: "[x|y]"}), ""},
		{one(Shape{GPUs: 1, GPUType: "h100"}), "there is no h100 GPU in partition main, only 1g.10gb, a100, v100"},
		{one(Shape{GPUs: 5}), "each task needs 5 GPUs on one node, and the most in partition main is 4"},
		{one(Shape{CPUs: 17}), "each task needs 17 CPUs on one node, and the most in partition main is 16"},
		{one(Shape{MemoryMiB: 64001}), "each task needs 64001 MiB of memory on one node, and the most in partition main is 64000 MiB"},
		{one(Shape{CPUs: 9, GPUs: 1, GPUType: "v100"}), "no one node in partition main has 1 v100 GPU + 9 CPUs"},
		{one(Shape{Time: 25 * time.Hour}), "a time of 25h is above the limit of partition main, 24h; partition long could run it"},
		{one(Shape{Time: 72 * time.Hour}), "a time of 3d is above the limit of partition main, 24h; partition long could run it"},
		{one(Shape{Constraint: "ib&fast"}), "there is no node in partition main (constraint ib&fast)"},
		{one(Shape{GPUs: 1, Nodelist: "c1"}), "there are no GPUs in partition main (nodelist c1)"},
		{one(Shape{Nodelist: "a1", Exclude: "a[1-2]"}), `nodelist "a1" names no node that is not excluded`},
		{one(Shape{Exclude: "a[1"}), `exclude: host list "a[1": has a [ without its ]`},
		{one(Shape{CPUs: -1}), "needs at least one task, and no negative amount"},
		{request("r", a100, 9, 9), "9 tasks must start together, each with 1 a100 GPU + 1 CPU, and partition main holds at most 8"},
		{request("r", Shape{GPUs: 1, Partition: "long"}, 5, 5),
			"5 tasks must start together, each with 1 GPU + 1 CPU, and partition long, which allows a job 1 node, holds at most 4; partition main could run it"},
		{request("r", Shape{GPUs: 1}, 10, 10), "needs 10 GPUs at once, and max_gpus is 9; ask for fewer, or raise the limit"},
		{gang(Part{a100, 5}, Part{a100, 4}), "the gang needs 9 GPUs at once, and the nodes that it may use have 8"},
	} {
		got := ""
		if err := Refuse(s, c.request); err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%+v:\n got %s\nwant %s", c.request, got, c.want)
		}
	}
	s.Nodes = nil
	if Refuse(s, one(Shape{Time: 25 * time.Hour})) == nil || Refuse(s, one(Shape{CPUs: 999})) != nil {
		t.Error("where nodes are hidden and partitions are not, only the time can be judged")
	}
}
