package place

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/allocate"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/sys/identity"
	"github.com/fedsub/fedsub/slurm"
)

var now = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// demand is a want for all the workers of a spec. change, which may be nil, adjusts the want.
func demand(t *testing.T, id, yaml string, change func(Demand)) Demand {
	t.Helper()
	specs, err := spec.Parse("job.yaml", []byte("command: work\n"+yaml), "/", spec.Options{})
	if err != nil {
		t.Fatal(err)
	}
	r := &record.Run{ID: id, Spec: specs[0]}
	want := &record.Want{Backend: r.Spec.Backend, Min: 1}
	if r.Kind().Remote {
		want.Backend, want.To = record.Elsewhere, r.Burst().To
	}
	s := &record.State{Host: "login", Groups: map[string]*record.Group{}, Wants: []*record.Want{want}}
	for _, g := range r.Spec.Groups {
		s.Groups[g.Name] = &record.Group{}
		part := record.Part{Group: g.Name}
		for rank := range g.Count {
			part.Ranks = append(part.Ranks, rank)
		}
		want.Parts = append(want.Parts, part)
		if g.Gang != "" {
			want.Min = 0
		}
	}
	d := Demand{Run: r, State: s, Want: want}
	if change != nil {
		change(d)
	}
	return d
}

func atLeast(workers int) func(Demand) { return func(d Demand) { d.Want.Min = workers } }

// describe writes an outcome as its jobs, then its reason or refusal.
func describe(o *Outcome) string {
	var words []string
	for _, job := range o.Jobs {
		text := job.DescribeWorkers()
		for _, part := range job.Parts {
			if job.Pinned {
				text += fmt.Sprint(part.Nodes)
			}
			if len(part.GPUs) > 0 {
				text += fmt.Sprint(part.GPUs)
			}
			if part.Exclude != "" {
				text += " not on " + part.Exclude
			}
		}
		if job.Remote != nil {
			text += fmt.Sprintf(" on %s/%d%v", job.Remote.Host, job.Remote.Slot, job.Remote.Cards)
		}
		if job.AfterID != "" {
			text += " after " + job.AfterID
		}
		words = append(words, text)
	}
	if o.Reason != "" {
		words = append(words, o.Reason)
	}
	if o.Refusal != nil {
		words = append(words, o.NeverRuns().Error())
	}
	return strings.Join(words, "; ")
}

// ask is one run in a case, and its outcome as describe writes it. That may end in "...".
type ask struct {
	spec   string
	change func(Demand)
	want   string
}

func check(t *testing.T, common string, capacity Capacity, cases map[string][]ask) {
	for name, asks := range cases {
		t.Run(name, func(t *testing.T) {
			var demands []Demand
			var load Load
			capacity.LocalGPUs = map[string][]string{}
			for i, a := range asks {
				d := demand(t, fmt.Sprint("run", i), common+a.spec, a.change)
				demands = append(demands, d)
				load.Add(d.Run, d.State)
				if d.NeedsLocalGPUs() {
					capacity.LocalGPUs[d.Run.ID] = []string{"a", "b"}
				}
			}
			before := load.Mark()
			outcomes, _ := Decide(demands, load, capacity, now)
			if load.Mark() != before {
				t.Error("Decide changed the load that it was given")
			}
			for i, a := range asks {
				got := describe(outcomes[i])
				if start, open := strings.CutSuffix(a.want, "..."); got != a.want && (!open || !strings.HasPrefix(got, start)) {
					t.Errorf("run%d: %q, not %q", i, got, a.want)
				}
			}
		})
	}
}

func gpus(count int, each any) string {
	return fmt.Sprintf("count: %d\nresources: {gpus: %v}\n", count, each)
}

const trains = "federate: {rounds: 3}\n"

func TestLocalGPUs(t *testing.T) {
	hasJob := func(spent bool) func(Demand) {
		return func(d Demand) {
			d.State.Jobs = []*record.Job{{N: 1, Backend: spec.Local, Spent: spent, Parts: []record.Part{{Group: "main", Ranks: []int{0}, GPUs: []string{"a"}}}}}
		}
	}
	check(t, "backend: local\n", Capacity{}, map[string][]ask{
		"an evaluator joins its trainers": {{gpus(2, 0.25), nil, "main.0-1[a]"}, {gpus(1, 0.25), nil, "main.0[a]"}, {gpus(1, 1), nil, "main.0[b]"}},
		"a full card takes no more":       {{gpus(3, 1.0/3), nil, "main.0-2[a]"}, {gpus(1, 0.01), nil, "main.0[b]"}},
		"only the last task is partial":   {{gpus(5, 0.25) + trains, nil, "main.0-4[a b]"}, {gpus(3, 0.25), nil, "main.0-2[b]"}},
		"a part is no whole card":         {{gpus(1, 0.1), nil, "main.0[a]"}, {gpus(1, 2), nil, "it needs 2 GPUs, and this machine has 1 of 2 free"}},
		"the fullest card comes first": {
			{gpus(1, 0.5), nil, "main.0[a]"}, {gpus(1, 0.75), nil, "main.0[b]"}, {gpus(1, 0.25), nil, "main.0[b]"}, {gpus(1, 0.5), nil, "main.0[a]"},
		},
		"a part does not pass a whole": {
			{gpus(1, 1), nil, "main.0[a]"}, {gpus(1, 0.5), nil, "main.0[b]"},
			{gpus(1, 1), nil, "it needs 1 GPU, and this machine has 0 of 2 free"}, {gpus(1, 0.5), nil, "its GPUs are promised to run2"},
		},
		"priority comes before age":     {{gpus(1, 2), nil, "it needs 2 GPUs..."}, {gpus(1, 1) + "priority: 1\n", nil, "main.0[a]"}},
		"batch workers get a job each":  {{gpus(3, 1), nil, "main.0[a]; main.1[b]; it needs 3 GPUs..."}},
		"a gang gets one":               {{"resources: {gpus: 1}\ngroups: {x: {gang: g}, y: {gang: g}}\n", nil, "x.0 and y.0[a][b]"}},
		"workers without GPUs all run":  {{gpus(9, 0), nil, "main.0-8"}},
		"a live job holds its card":     {{gpus(1, 1), hasJob(false), "main.0[b]"}},
		"a spent one does not":          {{gpus(1, 1), hasJob(true), "main.0[a]"}},
		"a quorum that can never fit":   {{gpus(3, 1) + trains, atLeast(3), "this can never run: it needs 3 GPUs at once and this machine has 2..."}},
		"a machine that failed a check": {{gpus(1, 1), func(d Demand) { d.Want.Unfit = []string{"here"} }, "this can never run: this machine failed the GPU check..."}},
	})
}

func twoNodes(limits allocate.Limits) Capacity {
	inventory := allocate.Snapshot{Limits: limits, Partitions: []slurm.Partition{{Name: "main", State: "UP", Default: true}}}
	for _, name := range []string{"ash", "elm"} {
		inventory.Nodes = append(inventory.Nodes, slurm.Node{
			Name: name, State: "IDLE", Usable: true, CPUs: 8, FreeCPUs: 8, ThreadsPerCore: 1,
			GPUs: []slurm.GPU{{Type: "a100", Total: 2, Free: 2}}, Partitions: []string{"main"},
		})
	}
	return Capacity{Cluster: Cluster{Inventory: inventory}}
}

func succeeds(d Demand) {
	d.State.Jobs = []*record.Job{{N: 1, ID: "77", Backend: spec.Slurm, Started: now, Parts: d.Want.Parts}}
	d.Want.After, d.Want.Min = 1, 0
}

func TestNodes(t *testing.T) {
	const packed = "slurm: {placement: pack}\n"
	suspect := func(least int) func(Demand) {
		return func(d Demand) { d.Want.Suspect, d.Want.Min = []string{"ash"}, least }
	}
	check(t, "backend: slurm\n", twoNodes(allocate.Limits{}), map[string][]ask{
		"packing":                           {{gpus(3, 1) + packed, nil, "main.0-2[ash ash elm]"}},
		"sharers are one task":              {{gpus(4, 0.5) + packed, atLeast(3), "main.0-3[ash ash]"}},
		"after three replans Slurm chooses": {{gpus(1, 1) + packed, func(d Demand) { d.State.Groups["main"].Replans = 3 }, "main.0"}},
		"too large for any node":            {{gpus(1, 3), nil, "this can never run: ..."}},
		"a suspect node is avoided":         {{gpus(2, 1), suspect(2), "main.0-1 not on ash"}},
		"unless it is needed":               {{gpus(3, 1), suspect(3), "main.0-2"}},
		"a group that sat idle goes whole":  {{gpus(3, 1), func(d Demand) { suspect(1)(d); d.Want.Whole = true }, "main.0-2"}},
		"a successor":                       {{gpus(2, 1), func(d Demand) { suspect(0)(d); succeeds(d) }, "main.0-1 not on ash after 77"}},
	})
	check(t, "backend: slurm\n", twoNodes(allocate.Limits{MaxJobs: 1}), map[string][]ask{
		"max_jobs holds a successor back": {{gpus(1, 1), succeeds, "slurm.max_jobs is 1"}},
	})
	check(t, "backend: slurm\n", Capacity{Cluster: Cluster{Unreachable: errors.New("timeout")}}, map[string][]ask{
		"nothing is planned blind": {{gpus(1, 1), nil, "Slurm cannot be reached: timeout"}},
	})
}

func TestAnUnfitNodeIsNamedInARefusal(t *testing.T) {
	d := demand(t, "run", "backend: slurm\n"+gpus(3, 1), func(d Demand) { d.Want.Unfit, d.Want.Min = []string{"ash"}, 3 })
	refusals := Refusals([]Demand{d}, twoNodes(allocate.Limits{}))
	if len(refusals) != 1 || !strings.HasSuffix(refusals[0].Error(), ", as ash failed the GPU check") {
		t.Error(refusals)
	}
}

func TestOthersSeeOnlyTheClaimsOnChosenNodes(t *testing.T) {
	demands := []Demand{demand(t, "a", "backend: slurm\nslurm: {placement: pack}\n"+gpus(1, 1), nil), demand(t, "b", "backend: slurm\n"+gpus(4, 1), atLeast(4))}
	limits := allocate.Limits{MaxJobs: 2}
	_, load := Decide(demands, Load{}, twoNodes(limits), now)
	if claims := load.NodeClaims(); len(claims) != 1 || claims[0].Request != "" || !slices.Equal(claims[0].Nodes, []string{"ash"}) {
		t.Errorf("%+v", claims)
	}
	if !NeedsNodes(demands, Load{}, limits) || NeedsNodes(demands, load, limits) {
		t.Error("the nodes are to be listed only while there is room for a job")
	}
}

func TestHosts(t *testing.T) {
	hosts := Capacity{Hosts: []Host{
		{Name: "off", Away: "not connected"},
		{Name: "box", Machine: record.Machine{Slots: 3, GPUs: []string{"A100", "A100", "A100"}, Busy: []int{0}}},
	}}
	const ssh, hybrid = "backend: ssh\n", "backend: slurm\nburst: {to: [hosts, vast], budget: 9}\n"
	bursts := func(least int) func(Demand) {
		return func(d Demand) { d.Want.Backend, d.Want.To, d.Want.Min = record.Elsewhere, d.Run.Burst().To, least }
	}
	check(t, "", hosts, map[string][]ask{
		"slots, highest rank first": {{ssh + gpus(4, 0), nil, "main.3 on box/0[]; main.2 on box/1[]; main.1 on box/2[]; off: not connected; box: 3 of 3 slots are in use"}},
		"a busy card is left alone": {{ssh + gpus(3, 1), nil, "main.2 on box/0[1]; main.1 on box/1[2]; off: not connected; box: GPU busy..."}},
		"cards are shared as on this machine": {
			{ssh + gpus(1, 0.5), nil, "main.0 on box/0[1]..."}, {ssh + gpus(1, 0.75), nil, "main.0 on box/1[2]..."}, {ssh + gpus(1, 0.25), nil, "main.0 on box/2[2]..."},
		},
		"too few for a quorum take no slot": {
			{ssh + gpus(4, 0) + trains, atLeast(4), "off: not connected; box: 3 of 3 slots are in use; a quorum needs 4 more workers at once and there is room for 3"},
			{ssh + gpus(1, 0), nil, "main.0 on box/0[]..."},
		},
		"unless rentals make up the rest": {{hybrid + gpus(4, 0) + trains, bursts(4), "main.3 on box/0[]..."}},
		"a run that only rents":           {{"backend: vast\nburst: {to: [vast], budget: 9}\n", nil, ""}},
		"a pin to an unknown host":        {{hybrid + "federate: {rounds: 1, pin: {0: [typo]}}\n", bursts(1), "rank 0 is pinned to a host that is neither listed nor joined"}},
	})
	check(t, ssh, Capacity{}, map[string][]ask{"no host": {{"", nil, "there is no host: ..."}}})
}

func TestWhenAHostIsAway(t *testing.T) {
	config := spec.DefaultConfig()
	config.Hosts = []spec.Host{{Name: "box", Slots: 2}}
	listed := func(age time.Duration) Host {
		return ListedHost(config.Hosts[0], record.Machine{Problem: "broken", Checked: now.Add(-age)}, config, now)
	}
	joined := func(age time.Duration, gone bool) Host {
		return JoinedHost("box", record.Machine{Beat: now.Add(-age)}, gone, config, now)
	}
	for name, c := range map[string]struct {
		host Host
		away string
	}{
		"a fresh finding": {listed(time.Minute), "broken"},
		"an old finding":  {listed(61 * time.Second), ""},
		"connected":       {joined(90*time.Second, false), ""},
		"silent":          {joined(91*time.Second, false), "not connected"},
		"hung up":         {joined(0, true), "not connected"},
	} {
		if c.host.Away != c.away {
			t.Errorf("%s: %q", name, c.host.Away)
		}
	}
}

func TestABackendThatQueuesByItself(t *testing.T) {
	elsewhere := func(d Demand) { d.Want.Backend = "another" }
	check(t, "backend: local\n", Capacity{}, map[string][]ask{
		"each worker is a job": {{gpus(2, 0.5), elsewhere, "main.0; main.1"}},
		"a gang is refused":    {{"groups: {x: {gang: g}, y: {gang: g}}\n", elsewhere, "group x can never run: ..."}},
	})
}

func TestWhichWantsAreDemandsAndWhenTheyAreDue(t *testing.T) {
	planned := func(age time.Duration, load string) func(Demand) {
		return func(d Demand) { d.Want.Planned, d.Want.Load = now.Add(-age), load }
	}
	idle := Load{}.Mark()
	for name, c := range map[string]struct {
		backend string
		change  func(Demand)
		due     bool
	}{
		"new":                    {spec.Slurm, nil, true},
		"planned a moment ago":   {spec.Slurm, planned(59*time.Second, idle), false},
		"planned a poll ago":     {spec.Slurm, planned(time.Minute, idle), true},
		"planned under a load":   {spec.Slurm, planned(0, "busy"), true},
		"local, planned earlier": {spec.Local, planned(5*time.Second, idle), true},
		"on hold":                {spec.Slurm, func(d Demand) { d.State.Pause(now, spec.Slurm, record.Hold{}) }, false},
		"unreachable":            {spec.Slurm, func(d Demand) { d.State.Trouble(now, "Slurm", "down") }, false},
		"for another host":       {spec.Local, func(d Demand) { d.State.Host = "gate" }, false},
		"after a job that ended": {spec.Slurm, func(d Demand) { d.Want.After = 1 }, false},
		"not this process's":     {spec.SSH, nil, false},
	} {
		d := demand(t, "run", "backend: "+c.backend, c.change)
		demands := Demands(d.Run, d.State, "login", func(backend string) bool { return backend != spec.SSH })
		if due := len(demands) == 1 && demands[0].Due(Load{}, spec.DefaultConfig(), now); due != c.due {
			t.Errorf("%s: due is %t", name, due)
		}
	}
}

func TestOnlyOneOfTwoPlansIsRecorded(t *testing.T) {
	d := demand(t, "run", "backend: local\n"+gpus(3, 1), nil)
	outcomes, load := Decide([]Demand{d}, Load{}, Capacity{LocalGPUs: map[string][]string{"run": {"a", "b"}}}, now)
	s := d.State.Clone()
	if err := outcomes[0].Record(s, load, identity.Process{PID: 5}, now); err != nil {
		t.Fatal(err)
	}
	if left := s.Wants[0]; s.LastJob != 2 || s.Job(2).By.PID != 5 || !slices.Equal(left.Parts[0].Ranks, []int{2}) || left.Load != load.Mark() {
		t.Errorf("%d jobs, and the want %+v", s.LastJob, left)
	}
	if err := outcomes[0].Record(s, load, identity.Process{}, now); !errors.Is(err, ErrOutdated) || s.LastJob != 2 {
		t.Errorf("the second gave %v", err)
	}
}

func TestAGangsNextJobSucceedsOneThatFedsubHasNotStopped(t *testing.T) {
	for stop, after := range map[string]string{"": "77", "a member failed": ""} {
		d := demand(t, "run", "backend: slurm\ngroups: {x: {gang: g}, y: {gang: g}}\n", nil)
		d.State.Add(&record.Job{ID: "77", Backend: spec.Slurm, Started: now, Parts: d.Want.Parts, Stop: stop}, now)
		outcomes, load := Decide([]Demand{d}, Load{}, twoNodes(allocate.Limits{}), now)
		s := d.State.Clone()
		err := outcomes[0].Record(s, load, identity.Process{}, now)
		if err != nil || s.Job(2).AfterID != after || len(s.Wants) > 0 {
			t.Errorf("after a stop of %q: %v, %+v", stop, err, s.Job(2))
		}
	}
}

func TestPinsAreVettedOnceTheBackendIsKnown(t *testing.T) {
	for pin, refused := range map[string]bool{"[slurm]": true, "[local]": false, "[slurm, box]": false} {
		s := demand(t, "run", "federate: {rounds: 1, pin: {0: "+pin+"}}\n", nil).Run.Spec
		s.Backend = spec.Local
		if err := VetPins(&s); (err != nil) != refused {
			t.Errorf("%s: %v", pin, err)
		}
	}
}
