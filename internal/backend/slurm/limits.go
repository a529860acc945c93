package slurm

import (
	"context"
	"fmt"
	"os"
	"os/user"
	"slices"
	"sync"
	"time"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/slurm"
)

const (
	// policyPatience is short, since a tick can do without the limits and may hold the global lock.
	policyPatience = 10 * time.Second
	// policyLasts is how long what was read of the limits, or concluded from them, is relied on.
	policyLasts = 10 * time.Minute
)

// readPolicy returns what could be read. A site may keep its accounting database from users or from compute nodes.
func (s Backend) readPolicy(ctx context.Context) slurm.Policy {
	ctx, cancel := context.WithTimeout(ctx, policyPatience)
	defer cancel()
	name := os.Getenv("USER") // a static program cannot see accounts in LDAP
	if account, err := user.Current(); err == nil {
		name = account.Username
	}
	policy, _ := s.Client.Policy(ctx, name)
	return policy
}

// PolicyReader returns a function that gives the site's limits, and seldom asks Slurm for them.
func (s Backend) PolicyReader() func(context.Context) slurm.Policy {
	var mutex sync.Mutex
	var policy slurm.Policy
	var read time.Time
	return func(ctx context.Context) slurm.Policy {
		mutex.Lock()
		defer mutex.Unlock()
		if time.Since(read) > policyLasts {
			policy, read = s.readPolicy(ctx), time.Now()
		}
		return policy
	}
}

// verdicts says of each request that waits for a limit why it can never start, or nothing if it can.
// All of a home's processes share it, so that they do not each ask for the limits.
type verdicts struct {
	Made      time.Time         `json:"made"`
	ByRequest map[string]string `json:"by_request,omitempty"`
}

// requestKey is the same for jobs on which the verdict is.
func requestKey(job slurm.Job) string {
	return fmt.Sprint(job.Name, "|", job.Reason, "|", job.QOS, "|", job.Account, "|", job.Partition, "|", job.TRES)
}

// nameEndlessWaits marks the jobs in seen that are too large for a limit even with no other job running.
func (s Backend) nameEndlessWaits(ctx context.Context, jobs []slurm.Job, seen []listing.Seen) []listing.Seen {
	position := map[slurm.JobID]int{}
	for i := range seen {
		position[slurm.JobID(seen[i].ID)] = i
	}
	var waiting []slurm.Job
	for _, job := range jobs {
		_, ours := position[job.ID]
		if ours && job.AtLimit() && job.ID.Cluster() == "" { // only this cluster's limits are read
			waiting = append(waiting, job)
		}
	}
	if len(waiting) == 0 {
		return seen
	}
	known := s.verdictsOn(ctx, waiting)
	for _, job := range waiting {
		marked := &seen[position[job.ID]]
		if why := known.ByRequest[requestKey(job)]; why != "" {
			marked.Fatal = true
			marked.Detail = fmt.Sprintf("%s (%s); change what it asks for, or slurm.qos or slurm.account", why, job.Reason)
		} else if !marked.Fatal {
			marked.Detail = fmt.Sprintf("it waits for room under a limit of the site (%s)", job.Reason)
		}
	}
	return seen
}

// verdictsOn reads the limits afresh for a request that is new, so that no job is given up over a limit that has been raised.
func (s Backend) verdictsOn(ctx context.Context, waiting []slurm.Job) verdicts {
	cell := store.NewCell[verdicts](s.Home.System, s.Home.Path("cache", "limits"))
	if version, err := cell.Read(); err == nil {
		last := *version.Value
		isNew := func(job slurm.Job) bool {
			_, judged := last.ByRequest[requestKey(job)]
			return !judged
		}
		if s.Home.Now().Sub(last.Made).Abs() < policyLasts && !slices.ContainsFunc(waiting, isNew) {
			return last
		}
	}
	fresh := verdicts{Made: s.Home.Now(), ByRequest: map[string]string{}}
	policy := s.readPolicy(ctx)
	partitions, _ := s.Client.Partitions(ctx) // without them no job is judged
	for _, job := range waiting {
		fresh.ByRequest[requestKey(job)] = policy.Forbids(job, partitions)
	}
	if ctx.Err() == nil {
		_ = cell.Replace(&fresh) // which also makes the cell; if it fails, the next listing asks again
	}
	return fresh
}
