package slurm

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Every error of Submit is exactly one of these, with Slurm's own message.
var (
	// ErrUnclear means that the job may exist, or may yet appear. Look for it by name.
	ErrUnclear = errors.New("the job may or may not have been submitted")
	// ErrLimit means that there is no job, and that the same script may be accepted later.
	ErrLimit = errors.New("the cluster takes no more jobs for now")
	// ErrUnreachable means that the request never reached the controller, so there is no job.
	// Other methods' errors can match it too.
	ErrUnreachable = errors.New("the cluster cannot be reached")
	// ErrRejected means that there is no job, and that waiting will not help.
	ErrRejected = errors.New("the cluster rejected the job")
)

var (
	// A request that was sent is carried out even if its answer is lost.
	answerLost = regexp.MustCompile(`(?i)timed out|zero bytes were transmitted|connection reset|broken pipe|` +
		`(send|receive|shutdown) failure|unexpected message|insane message|communication connection failure`)
	unreachable = regexp.MustCompile(`(?i)connect failure|connection refused|standby mode|authentication error|` +
		`munge (en|de)code failed|configuration source|process configuration file|problem talking to the database`)
	tryLater = regexp.MustCompile(`(?i)(max|grp)submit|temporarily (unable|unavailable|disabled)|job queue (is )?full|` +
		`required (partition|node) not available|nodes are busy|submissions? (are |is )?disabled|i/o error writing script`)
	// Slurm has one sentence for submit, size and time limits. Only a code on the line before
	// tells which, and not every site prints that.
	policy     = regexp.MustCompile(`violates accounting/QOS policy`)
	policyCode = regexp.MustCompile(`error: (Assoc|QOS|Max)[A-Z]\w+`)
	refusal    = regexp.MustCompile(`(?m)^\S*sbatch: (error|fatal|unrecognized|invalid|option)`)

	idLine = regexp.MustCompile(`^(?:Submitted batch job )?([1-9]\d*)(?:(?:;| on cluster )(\w[\w.-]*))?$`)
)

// Submit queues the script at a path, held. Record the id, then call Release: that way a job whose
// id was lost never runs. The job inherits the client's cleaned environment.
func (c Client) Submit(ctx context.Context, script string) (JobID, error) {
	return c.SubmitWith(ctx, script, Submission{})
}

// Submission is what a user can give sbatch besides a script.
type Submission struct {
	// Options go on the command line, where they beat the script's directives.
	Options []string
	// Folder is where sbatch runs, or "" for this process's.
	Folder string
	// Variables are added to the cleaned environment, such as SBATCH_ACCOUNT=x.
	Variables []string
}

// SubmitWith is Submit with more than the script. For an array it returns the id of the whole.
func (c Client) SubmitWith(ctx context.Context, script string, with Submission) (JobID, error) {
	script, err := filepath.Abs(script)
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrRejected, err)
	}
	args := []string{"--hold", "--parsable", script}
	if c.NoHold {
		args = args[1:]
	}
	out, err := c.runIn(ctx, with.Folder, with.Variables, "sbatch", slices.Concat(with.Options, args)...)
	ids := submittedIDs(out)
	var f *failure
	switch {
	case errors.As(err, &f) && len(ids) == 0:
		return "", fmt.Errorf("%w: %w", classify(f), err)
	case err != nil:
		return "", fmt.Errorf("%w: %w", ErrUnclear, err)
	case len(ids) != 1:
		return "", fmt.Errorf("%w: want one job id from sbatch, got %q", ErrUnclear, oneLine(out))
	}
	return ids[0], nil
}

// submittedIDs picks the lines that are a job id from among a site's notices.
func submittedIDs(out string) []JobID {
	var ids []JobID
	for line := range strings.Lines(out) {
		if match := idLine.FindStringSubmatch(strings.TrimSpace(line)); match != nil {
			if id := newID(match[1], match[2]); len(ids) == 0 || ids[0] != id {
				ids = append(ids, id)
			}
		}
	}
	return ids
}

// classify says what a failed sbatch means. Whatever it does not recognise is unclear.
func classify(f *failure) error {
	switch {
	case !f.started:
		return ErrUnreachable
	case !f.exited, answerLost.MatchString(f.output):
		return ErrUnclear
	case unreachable.MatchString(f.output):
		return ErrUnreachable
	case tryLater.MatchString(f.output), policy.MatchString(f.output) && !policyCode.MatchString(f.output):
		return ErrLimit
	case refusal.MatchString(f.output):
		return ErrRejected
	}
	return ErrUnclear
}
