package slurm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/go-multierror"
)

var (
	validID = regexp.MustCompile(`^[1-9]\d*(_\d+|_\[[\d,:%-]+\])?(;\w[\w.-]*)?$`)
	tooLate = regexp.MustCompile(`(?i)invalid job id|already (finished|completing|completed)|no longer pending`)
	// These come with a release that worked, of a job that cannot start yet.
	stillPending = regexp.MustCompile(`(?i)requested (partition|node) configuration|required node not available|accounting/QOS policy`)
)

// ErrReleaseRefused means that the controller answered, and left a job on hold. A submit filter that
// refuses every change to a job does that, and so does an administrator's own hold.
var ErrReleaseRefused = errors.New("the cluster refuses to release the job")

// Release lets held jobs start. It is safe to repeat, and ignores jobs that have started or ended.
func (c Client) Release(ctx context.Context, ids ...JobID) error {
	return inBatches(ids, func(cluster string, numbers []string) error {
		err := c.control(ctx, "scontrol", onCluster(cluster, append([]string{"release"}, numbers...)...), tooLate, stillPending)
		if isVerdict(err) {
			return fmt.Errorf("%w: %w", ErrReleaseRefused, err)
		}
		return err
	})
}

// isVerdict reports a failed command whose words give no hope that a second try would do better.
func isVerdict(err error) bool {
	var f *failure
	if !errors.As(err, &f) || !f.exited {
		return false
	}
	return !answerLost.MatchString(f.output) && !unreachable.MatchString(f.output) && !tryLater.MatchString(f.output)
}

// Cancel ends jobs: their tasks get SIGTERM, and SIGKILL after the site's KillWait. It does not
// wait for that, and ignores jobs that have ended.
func (c Client) Cancel(ctx context.Context, ids ...JobID) error {
	return inBatches(ids, func(cluster string, numbers []string) error {
		return c.control(ctx, "scancel", onCluster(cluster, numbers...), tooLate)
	})
}

// control runs a command, and forgives it if each line of its complaint is one of the harmless.
func (c Client) control(ctx context.Context, program string, args []string, harmless ...*regexp.Regexp) error {
	_, err := c.run(ctx, program, args...)
	var f *failure
	if !errors.As(err, &f) || !f.exited {
		return err
	}
	for line := range strings.SplitSeq(strings.TrimSpace(f.output), "\n") {
		if !slices.ContainsFunc(harmless, func(h *regexp.Regexp) bool { return h.MatchString(line) }) {
			return err
		}
	}
	return nil
}

// inBatches calls do with each cluster's job numbers, a bounded number at a time. With no ids it
// never calls do, since a Slurm command without ids may mean every job.
func inBatches(ids []JobID, do func(cluster string, numbers []string) error) error {
	byCluster := map[string][]string{}
	for _, id := range ids {
		if !validID.MatchString(string(id)) {
			return fmt.Errorf("%q is not a Slurm job id", id)
		}
		byCluster[id.Cluster()] = append(byCluster[id.Cluster()], id.Number())
	}
	all := &multierror.Error{ErrorFormat: func(errs []error) string { return oneLine(errors.Join(errs...).Error()) }}
	for _, cluster := range slices.Sorted(maps.Keys(byCluster)) {
		for numbers := range slices.Chunk(byCluster[cluster], 500) {
			all = multierror.Append(all, do(cluster, numbers))
		}
	}
	return all.ErrorOrNil()
}

func onCluster(cluster string, args ...string) []string {
	if cluster == "" {
		return args
	}
	return append([]string{"--clusters=" + cluster}, args...)
}

// missing reports whether err is about a command that is not installed, or not for this user.
func missing(err error) bool {
	return errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
}
