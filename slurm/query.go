package slurm

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// ErrNoAccounting means that this site keeps no record of past jobs, or has no sacct.
var ErrNoAccounting = errors.New("the cluster has no job accounting")

var (
	queueColumns = []string{"JobArrayID", "State", "exit_code", "StartTime", "EndTime", "PreemptTime", "NodeList", "Reason",
		"QOS", "Account", "Partition", "tres-alloc", "Name"}
	accountingColumns = []string{"JobID", "State", "ExitCode", "Start", "End", "NodeList", "JobName"}

	queueHeader   = regexp.MustCompile(`(?m)^JOBID\|STATE\|`)
	commandHeader = regexp.MustCompile(`(?m)^JOBID\|STATE\|.*\|COMMAND\s*$`)
	noAccounting  = regexp.MustCompile(`(?i)accounting storage is disabled`)
)

// Queue returns all of this user's jobs that the controller remembers, in hidden partitions too.
// Ended jobs stay for MinJobAge, five minutes by default. A heterogeneous job is one Job under its
// leader's id. A failed query is an error, never a short list.
//
// Clusters are values of JobID.Cluster, and none means the local one. Queue runs one squeue, or two
// if it is given both "" and named clusters.
func (c Client) Queue(ctx context.Context, clusters ...string) ([]Job, error) {
	named := slices.Compact(slices.Sorted(slices.Values(clusters)))
	var queries []string
	if len(named) == 0 || named[0] == "" {
		queries, named = []string{""}, named[min(1, len(named)):]
	}
	if len(named) > 0 {
		queries = append(queries, strings.Join(named, ","))
	}
	jobs := []Job{}
	for _, cluster := range queries {
		// The colons lift the default width of 20. The header stays, as proof of an answer.
		args := onCluster(cluster, "--me", "--all", "--states=all", "--Format="+strings.Join(queueColumns, ":|,")+":|,Command:")
		out, err := c.run(ctx, "squeue", args...)
		if err != nil {
			return nil, err
		}
		// squeue skips a cluster that it does not know, and succeeds.
		if len(queueHeader.FindAllString(out, -1)) <= strings.Count(cluster, ",") {
			return nil, fmt.Errorf("squeue: a table of jobs is missing from %q", oneLine(out))
		}
		listed := parseJobs(out, queueColumns, cluster)
		if commandHeader.MatchString(out) {
			for i := range listed {
				listed[i].Name, listed[i].Command = splitCommand(listed[i].Name)
			}
		}
		jobs = append(jobs, listed...)
	}
	return jobs, nil
}

// splitCommand parts the last two columns. Slurm does not escape the delimiter in either, but a script's path is absolute.
func splitCommand(text string) (name, command string) {
	at := strings.LastIndex(text, "|/")
	if at < 0 {
		at = strings.LastIndex(text, "|")
	}
	if at < 0 {
		return text, ""
	}
	return text[:at], present(text[at+1:])
}

// Accounting returns the records that sacct has of the jobs. Records lag behind the queue, and ids
// are reused, so trust a record only if it bears the job's name.
func (c Client) Accounting(ctx context.Context, ids ...JobID) ([]Job, error) {
	var jobs []Job
	err := inBatches(ids, func(cluster string, numbers []string) error {
		out, err := c.run(ctx, "sacct", onCluster(cluster, "--noheader", "--parsable2",
			"--format="+strings.Join(accountingColumns, ","), "--jobs="+strings.Join(numbers, ","))...)
		if missing(err) || said(err, noAccounting) {
			return fmt.Errorf("%w: %w", ErrNoAccounting, err)
		}
		jobs = append(jobs, parseJobs(out, accountingColumns, cluster)...)
		return err
	})
	if err != nil {
		return nil, err
	}
	return jobs, nil
}
