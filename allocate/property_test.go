package allocate

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/fedsub/fedsub/multiprog"
	"github.com/fedsub/fedsub/slurm"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// meanings spells out each generated constraint, apart from the evaluator under test.
var meanings = map[string]func(x, y, z bool) bool{
	"":        func(_, _, _ bool) bool { return true },
	"x":       func(x, _, _ bool) bool { return x },
	"x|y":     func(x, y, _ bool) bool { return x || y },
	"x,z":     func(x, _, z bool) bool { return x && z },
	"x|y&z":   func(x, y, z bool) bool { return (x || y) && z },
	"x|(y&z)": func(x, y, z bool) bool { return x || y && z },
}

func pick[T any](t *rapid.T, values ...T) T { return rapid.SampledFrom(values).Draw(t, "pick") }
func upTo(t *rapid.T, n int) int            { return rapid.IntRange(0, n).Draw(t, "number") }

func drawShape(t *rapid.T) Shape {
	return Shape{
		CPUs: upTo(t, 4), MemoryMiB: pick(t, 0, 1000, 3000), GPUs: pick(t, 0, 1, 1, 2), GPUType: pick(t, "", "", "a", "b", "slice"),
		Partition: pick(t, "", "", "q", "p,q"), Constraint: pick(t, "", "", "", "x", "x|y", "x,z", "x|y&z", "x|(y&z)"),
		Nodelist: pick(t, "", "", "", "n[0-5]"), Exclude: pick(t, "", "", "n[1,3]"), Time: pick(t, 0, 0, 2*time.Hour),
	}
}

func drawSnapshot(t *rapid.T) Snapshot {
	s := Snapshot{Partitions: []slurm.Partition{
		{Name: "p", State: "UP", Default: true, MaxTime: pick(t, 0, time.Hour)},
		{Name: "q", State: pick(t, "UP", "UP", "DOWN"), MaxNodes: upTo(t, 2)},
	}}
	var model slurm.Node
	for i := range 1 + upTo(t, 24) {
		if i == 0 || upTo(t, 2) == 2 {
			model = slurm.Node{
				CPUs: pick(t, 16, 8, 128), MemoryMiB: pick(t, 16000, 8000), ThreadsPerCore: pick(t, 1, 2),
				Partitions: pick(t, []string{"p", "q"}, []string{"p"}, []string{"q"}),
				Features:   rapid.SliceOfDistinct(rapid.SampledFrom([]string{"x", "y", "z"}), rapid.ID).Draw(t, "features"),
				GPUs: pick(t, []slurm.GPU{{Type: "a", Total: 4}}, nil, []slurm.GPU{{Type: "a", Total: 2}, {Type: "b", Total: 2}},
					[]slurm.GPU{{Type: "b", Total: 2}, {Type: "slice", Total: 7, Slice: true}}),
			}
		}
		n := model
		n.Name, n.Usable, n.GPUs = fmt.Sprint("n", i), upTo(t, 5) < 5, slices.Clone(n.GPUs)
		n.FreeCPUs, n.FreeMemoryMiB = n.CPUs-2*upTo(t, n.CPUs/2), n.MemoryMiB-1000*upTo(t, 8)
		for j := range n.GPUs {
			n.GPUs[j].Free = n.GPUs[j].Total - upTo(t, n.GPUs[j].Total)
		}
		s.Nodes = append(s.Nodes, n)
	}
	s.Limits, s.Used = Limits{pick(t, 0, 0, 6), pick(t, 0, 0, 12)}, Used{upTo(t, 3), upTo(t, 6)}
	for i := range 1 + upTo(t, 10) {
		r := Request{
			ID: fmt.Sprint("r", i), Priority: upTo(t, 2), Since: now.Add(-time.Duration(upTo(t, 20)) * time.Minute),
			Min: pick(t, 1, 1, 2, 5, 99), Placement: pick(t, Auto, Pack, Spread),
		}
		for range pick(t, 1, 1, 1, 2, 3) {
			r.Parts = append(r.Parts, Part{drawShape(t), 1 + upTo(t, 12)})
		}
		s.Requests = append(s.Requests, r)
	}
	return s
}

func admits(n slurm.Node, p slurm.Partition, shape Shape) bool {
	only, _ := multiprog.Expand(shape.Nodelist)
	never, _ := multiprog.Expand(shape.Exclude)
	has := func(feature string) bool { return slices.Contains(n.Features, feature) }
	return n.Usable && slices.Contains(n.Partitions, p.Name) && p.State == "UP" && (p.MaxTime == 0 || shape.Time <= p.MaxTime) &&
		(shape.Partition == "" && p.Default || strings.Contains(shape.Partition, p.Name)) &&
		meanings[shape.Constraint](has("x"), has("y"), has("z")) &&
		(only == nil || slices.Contains(only, n.Name)) && !slices.Contains(never, n.Name)
}

// load is what plans have put on a node: "cpus", "memory", and GPUs by requested type.
type load map[string]int

func (l load) add(shape Shape) {
	l["cpus"] += max(1, shape.CPUs)
	l["memory"] += shape.MemoryMiB
	l[shape.GPUType] += shape.GPUs
}

func (l load) exceeds(n slurm.Node) bool {
	free := map[string]int{}
	for _, gpu := range n.GPUs {
		free[gpu.Type] = gpu.Free
	}
	return l["cpus"] > n.FreeCPUs || l["memory"] > n.FreeMemoryMiB ||
		l["a"] > free["a"] || l["b"] > free["b"] || l["slice"] > free["slice"] || l[""]+l["a"]+l["b"] > free["a"]+free["b"]
}

func (s Snapshot) request(id string) Request {
	return s.Requests[slices.IndexFunc(s.Requests, func(r Request) bool { return r.ID == id })]
}

func (s Snapshot) node(name string) slurm.Node {
	return s.Nodes[slices.IndexFunc(s.Nodes, func(n slurm.Node) bool { return n.Name == name })]
}

// A second submitter plans the same requests, with the first one's jobs as claims.
func TestNoPlanOvercommitsANodeOrBreaksAFilter(t *testing.T) {
	placedTasks := 0
	rapid.Check(t, func(t *rapid.T) {
		s := drawSnapshot(t)
		loads := map[string]load{}
		for _, n := range s.Nodes {
			loads[n.Name] = load{}
		}
		for range 2 {
			for _, job := range Decide(s, now).Jobs {
				for i, hosts := range job.Nodes {
					shape := s.request(job.Request).Parts[i].Shape
					checkHosts(t, s, shape, job.Tasks[i], hosts, job.Exclude[i])
					if !job.Fits {
						continue
					}
					s.Claims = append(s.Claims, Claim{Shape: shape, Tasks: len(hosts), Nodes: hosts})
					for _, host := range hosts {
						placedTasks++
						loads[host].add(shape)
						if loads[host].exceeds(s.node(host)) {
							t.Fatalf("%v is too much for %+v", loads[host], s.node(host))
						}
					}
				}
			}
		}
	})
	if placedTasks < 1000 {
		t.Errorf("only %d tasks were placed, which shows little", placedTasks)
	}
}

func checkHosts(t *rapid.T, s Snapshot, shape Shape, tasks int, hosts []string, exclude string) {
	distinct := slices.Compact(slices.Sorted(slices.Values(hosts)))
	if len(hosts) != tasks || len(slices.Compact(slices.Clone(hosts))) != len(distinct) {
		t.Fatalf("hosts %v for %d tasks", hosts, tasks)
	}
	if !slices.ContainsFunc(s.Partitions, func(p slurm.Partition) bool {
		return (p.MaxNodes == 0 || len(distinct) <= p.MaxNodes) &&
			!slices.ContainsFunc(distinct, func(host string) bool { return !admits(s.node(host), p, shape) })
	}) {
		t.Fatalf("no one partition admits %+v on %v", shape, hosts)
	}
	only, _ := multiprog.Expand(shape.Nodelist)
	never, _ := multiprog.Expand(shape.Exclude)
	excluded, _ := multiprog.Expand(exclude)
	for _, n := range s.Nodes {
		if slices.Contains(excluded, n.Name) != (only != nil && !slices.Contains(only, n.Name) || slices.Contains(never, n.Name)) {
			t.Fatalf("exclude %q is wrong about %s for %+v", exclude, n.Name, shape)
		}
	}
}

func TestEveryTaskIsAccountedForWithinTheLimits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawSnapshot(t)
		plan := Decide(s, now)
		used, tasks := s.Used, map[string]int{}
		for _, job := range plan.Jobs {
			r, size := s.request(job.Request), 0
			for i, n := range job.Tasks {
				size, used.GPUs = size+n, used.GPUs+n*r.Parts[i].Shape.GPUs
			}
			used.Jobs, tasks[r.ID] = used.Jobs+1, tasks[r.ID]+size
			if size < min(r.Min, r.tasks()) || len(r.Parts) > 1 && size != r.tasks() || job.Fits == strings.ContainsAny(job.Reason, "0123456789") {
				t.Fatalf("job %+v for %+v", job, r)
			}
			r.Min = size
			if Refuse(s, r) != nil {
				t.Fatalf("job %+v can never start: %v", job, Refuse(s, r))
			}
		}
		for _, wait := range plan.Waits {
			tasks[wait.Request] += wait.Tasks
			if wait.Tasks < 1 || wait.Reason == "" {
				t.Fatalf("wait %+v", wait)
			}
		}
		for _, r := range s.Requests {
			if tasks[r.ID] != r.tasks() {
				t.Fatalf("%d tasks planned for %+v", tasks[r.ID], r)
			}
		}
		if s.Limits.MaxJobs > 0 && used.Jobs > s.Limits.MaxJobs || s.Limits.MaxGPUs > 0 && used.GPUs > s.Limits.MaxGPUs {
			t.Fatalf("%+v is over %+v", used, s.Limits)
		}
		slices.Reverse(s.Requests)
		if again := Decide(s, now); !reflect.DeepEqual(plan, again) {
			t.Fatalf("the same input gave %+v, then %+v", plan, again)
		}
	})
}

// The index must find all the room that a scan of every node finds.
func TestAllThatFitsIsFound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawSnapshot(t)
		shape := drawShape(t)
		shape.Partition = ""
		s.Limits, s.Requests = Limits{}, []Request{placed(request("r", shape, 1+upTo(t, 60), 1), pick(t, Auto, Pack, Spread))}
		room := 0
		for _, n := range s.Nodes {
			for l := (load{}); admits(n, s.Partitions[0], shape); room++ {
				l.add(shape)
				if l.exceeds(n) {
					break
				}
			}
		}
		got := 0
		if jobs := Decide(s, now).Jobs; len(jobs) > 0 && jobs[0].Fits {
			got = jobs[0].Tasks[0]
		}
		if want := min(room, s.Requests[0].tasks()); got != want {
			t.Fatalf("placed %d tasks, want %d", got, want)
		}
	})
}
