package allocate

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/multiprog"
	"github.com/fedsub/fedsub/slurm"
)

// filter is the part of a shape that says where it may run.
type filter struct{ partition, constraint, nodelist, exclude string }

// route is where a filter leads.
type route struct {
	filter filter
	err    error // a host list is malformed, or leaves nothing
	// ways has an entry for each known partition. A job runs within one.
	ways []way
	// unknown is what cannot be judged here, so that Slurm may find room where ways has none.
	unknown string
	exclude string   // for Job.Exclude, if there is a nodelist
	hosts   []string // the nodelist less the excluded
	dealt   int
}

type way struct {
	slurm.Partition
	pools []*pool
	where string // the partition and the filter, in words
	// opaque means that some nodes of pools may not pass the filter, so none is planned on.
	opaque bool
}

// open reports whether the partition would start a job of this shape now.
func (w *way) open(shape *Shape) bool {
	return !w.opaque && (w.State == "UP" || w.State == "") && w.allows(shape)
}

func (w *way) allows(shape *Shape) bool { return w.MaxTime == 0 || shape.Time <= w.MaxTime }

func (c *cluster) route(shape *Shape) *route {
	f := filter{shape.Partition, shape.Constraint, shape.Nodelist, shape.Exclude}
	if c.lastRoute != nil && c.lastRoute.filter == f {
		return c.lastRoute
	}
	r := c.routes[f]
	if r == nil {
		r = &route{filter: f}
		r.err = c.resolveHosts(r, f)
		c.resolveWays(r, f)
		c.routes[f] = r
	}
	c.lastRoute = r
	return r
}

func (c *cluster) resolveHosts(r *route, f filter) error {
	excluded, err := multiprog.Expand(f.exclude)
	if err != nil {
		return fmt.Errorf("exclude: %w", err)
	}
	if f.nodelist == "" {
		return nil
	}
	r.hosts, err = multiprog.Expand(f.nodelist)
	if err != nil {
		return fmt.Errorf("nodelist: %w", err)
	}
	only, never := c.hostSets[f.nodelist], c.hostSets[f.exclude]
	slices.Sort(r.hosts)
	r.hosts = slices.DeleteFunc(slices.Compact(r.hosts), func(host string) bool { return never[host] })
	if len(r.hosts) == 0 {
		return fmt.Errorf("nodelist %q names no node that is not excluded", f.nodelist)
	}
	for i := range c.nodes {
		if name := c.nodes[i].name; !only[name] && !never[name] {
			excluded = append(excluded, name)
		}
	}
	r.exclude = multiprog.Compress(excluded)
	return nil
}

func (c *cluster) resolveWays(r *route, f filter) {
	_, understood := satisfies(f.constraint, nil)
	if !understood {
		r.unknown = fmt.Sprintf("only Slurm can evaluate the constraint %q", f.constraint)
	}
	for name := range strings.SplitSeq(f.partition, ",") {
		at := slices.IndexFunc(c.partitions, func(p slurm.Partition) bool { return p.Name == name || name == "" && p.Default })
		w := way{Partition: slurm.Partition{Name: name}, opaque: !understood}
		if at >= 0 {
			w.Partition = c.partitions[at]
		}
		w.where = "partition " + w.Name + f.describe()
		visible := false
		for _, p := range c.pools {
			if !slices.Contains(p.model.Partitions, w.Name) {
				continue
			}
			visible = true
			matches, _ := satisfies(f.constraint, p.model.Features)
			if (matches || !understood) && (f.nodelist == "" || c.hostSets[f.nodelist][p.model.Name]) && !c.hostSets[f.exclude][p.model.Name] {
				w.pools = append(w.pools, p)
			}
		}
		// A site can hide a partition, or have a plugin that turns a name into another.
		if !visible {
			r.unknown = "no nodes of partition " + cmp.Or(w.Name, "(default)") + " are visible"
		}
		if visible || at >= 0 {
			r.ways = append(r.ways, w)
		}
	}
	if len(c.nodes) == 0 {
		r.unknown = "the site does not show its nodes"
	}
}

// deal spreads tasks evenly over the nodelist. Each job goes on where the last one stopped.
func (r *route) deal(tasks int) []string {
	hosts := make([]string, 0, tasks)
	for i := range min(tasks, len(r.hosts)) {
		for range ceilDiv(tasks-i, len(r.hosts)) {
			hosts = append(hosts, r.hosts[(r.dealt+i)%len(r.hosts)])
		}
	}
	r.dealt += tasks
	return hosts
}

var (
	constraintToken = regexp.MustCompile(`[&|,()]|[^&|,()]+`)
	featureName     = regexp.MustCompile(`^[\w.:=+-]+$`)
)

// satisfies evaluates a constraint on a node's features. As in Slurm, & and | bind equally, from
// left to right, and a comma is &. Counts, brackets and negation are not understood.
func satisfies(constraint string, features []string) (matches, understood bool) {
	if constraint == "" {
		return true, true
	}
	type frame struct{ value, or bool }
	stack := []frame{{value: true}}
	wantOperand := true
	for _, token := range constraintToken.FindAllString(constraint, -1) {
		top := &stack[len(stack)-1]
		var operand bool
		switch {
		case wantOperand && token == "(":
			stack = append(stack, frame{value: true})
			continue
		case !wantOperand && strings.Contains("&|,", token):
			top.or, wantOperand = token == "|", true
			continue
		case !wantOperand && token == ")" && len(stack) > 1:
			operand, stack = top.value, stack[:len(stack)-1]
			top = &stack[len(stack)-1]
		case wantOperand && featureName.MatchString(token):
			operand = slices.Contains(features, token)
		default:
			return false, false
		}
		if top.or {
			top.value = top.value || operand
		} else {
			top.value = top.value && operand
		}
		wantOperand = false
	}
	return stack[0].value, !wantOperand && len(stack) == 1
}
