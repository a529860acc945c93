package slurm

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Scope is what a limit counts.
type Scope string

// The scopes. All but the last are upper limits.
const (
	PerJob      Scope = "a job"
	PerNode     Scope = "a job on one node"
	PerUser     Scope = "a user"
	PerAccount  Scope = "an account"
	Together    Scope = "all its jobs together"
	LeastPerJob Scope = "least"
)

// Limit bounds one resource.
type Limit struct {
	// Owner is who sets it, such as "QOS short".
	Owner string
	Scope Scope
	// Resource is the name of a TRES.
	Resource string
	Amount   int
}

// String words the limit, as in "QOS short allows a user 2 GPUs".
func (l Limit) String() string {
	if l.Scope == LeastPerJob {
		return fmt.Sprintf("%s takes no job with less than %s", l.Owner, l.Describe(l.Amount))
	}
	return fmt.Sprintf("%s allows %s %s", l.Owner, l.Scope, l.Describe(l.Amount))
}

// Describe words an amount of the limit's resource.
func (l Limit) Describe(amount int) string {
	noun := map[string]string{TRESCPUs: "CPU", TRESNodes: "node", TRESGPUs: "GPU", TRESJobs: "queued or running job"}[l.Resource]
	if gpuType, typed := strings.CutPrefix(l.Resource, TRESGPUs+":"); typed {
		noun = gpuType + " GPU"
	}
	switch {
	case l.Resource == TRESMemory:
		return fmt.Sprintf("%d MiB of memory", amount)
	case noun == "":
		return fmt.Sprintf("%d of %s", amount, l.Resource)
	case amount == 1:
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", amount, noun)
}

// Limits returns those that bind a job in a partition. An empty account or QOS means the user's default,
// which a site's submit filter may change. The limits of an account's own parents are left out.
func (p Policy) Limits(account, qosName string, partition Partition) []Limit {
	own := p.association(account, partition.Name)
	jobQOS := p.qos[cmp.Or(strings.ToLower(qosName), own.defaultQOS)]
	first, second := p.qos[partition.QOS], jobQOS
	if jobQOS.beatsPartition {
		first, second = second, first
	}
	ofAssociations := slices.Concat(own.limits, p.accounts[own.account])
	for i, limit := range ofAssociations {
		if jobQOS.factor > 0 && limit.Resource != TRESJobs {
			ofAssociations[i].Amount = int(float64(limit.Amount) * jobQOS.factor)
		}
	}
	return addUnset(addUnset(first.limits, second.limits), ofAssociations)
}

// addUnset adds the weaker limits that the stronger do not replace.
func addUnset(stronger, weaker []Limit) []Limit {
	all := slices.Clone(stronger)
	for _, limit := range weaker {
		replaces := func(other Limit) bool { return other.Scope == limit.Scope && other.Resource == limit.Resource }
		if !slices.ContainsFunc(stronger, replaces) {
			all = append(all, limit)
		}
	}
	return all
}

// association prefers one for the partition to one for all partitions.
func (p Policy) association(account, partition string) (found association) {
	for _, a := range p.own {
		inAccount := strings.EqualFold(a.account, account) || account == "" && a.isDefault
		if inAccount && a.partition == partition {
			return a
		}
		if inAccount && a.partition == "" {
			found = a
		}
	}
	return found
}

// limitReasons tell the scope of the limit that a pending reason names.
var limitReasons = map[Scope]*regexp.Regexp{
	PerJob:      regexp.MustCompile(`^(QOS|Assoc)Max\w+PerJob(Limit)?$`),
	PerUser:     regexp.MustCompile(`^QOSMax\w+PerUser(Limit)?$`),
	PerAccount:  regexp.MustCompile(`^Max\w+PerAccount(Limit)?$`),
	Together:    regexp.MustCompile(`^(QOS|Assoc)Grp\w+$`),
	LeastPerJob: regexp.MustCompile(`^QOSMin\w+$`),
}

// limitScope is the scope of the limit for which a job waits, or "" if it waits for none.
func (j Job) limitScope() Scope {
	for scope, reason := range limitReasons {
		if j.State == Pending && reason.MatchString(j.Reason) {
			return scope
		}
	}
	return ""
}

// AtLimit reports whether a job waits for a limit of a QOS or an account. The reason is the same whether
// other jobs have used up the limit or the job alone is too large for it. Policy.Forbids tells these apart.
func (j Job) AtLimit() bool { return j.limitScope() != "" }

// TooLarge reports whether a job is Stuck for a limit on the size of one job.
func (j Job) TooLarge() bool { return j.State == Pending && sizeReason.MatchString(j.Reason) }

var sizeReason = regexp.MustCompile(`^(QOS|Assoc)Max(Cpu|GRES|Mem(ory)?|Node|Billing)(Minutes)?Per(Job|Node)(Limit)?$`)

// absorbRequest adds what another component of a heterogeneous job asks for, if the same limits bind both.
func (j *Job) absorbRequest(part Job) {
	sameLimits := j.QOS == part.QOS && j.Account == part.Account && j.Partition == part.Partition
	if sameLimits && part.TRES != "" {
		j.TRES += "," + part.TRES
	}
}

// Forbids says why a job that is AtLimit could not start even if no other job ran. It is empty if the
// job could, or if that is not known.
func (p Policy) Forbids(job Job, partitions []Partition) (why string) {
	scope, asked := job.limitScope(), parseTRES(job.TRES)
	broken := func(limit Limit) bool {
		if limit.Scope != scope {
			return false
		}
		if scope == LeastPerJob {
			return asked[limit.Resource] < limit.Amount
		}
		return asked[limit.Resource] > limit.Amount
	}
	// One partition that takes the job is enough.
	for name := range strings.SplitSeq(job.Partition, ",") {
		at := slices.IndexFunc(partitions, func(partition Partition) bool { return partition.Name == name })
		if at < 0 {
			return "" // its QOS might replace the others
		}
		limits := p.Limits(job.Account, job.QOS, partitions[at])
		i := slices.IndexFunc(limits, broken)
		if i < 0 {
			return ""
		}
		why = fmt.Sprintf("it asks for %s, and %s", limits[i].Describe(asked[limits[i].Resource]), limits[i])
	}
	return why
}
