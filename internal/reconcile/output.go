package reconcile

import (
	"fmt"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/sys/identity"
)

// The federated group has finished only once its last model is at federate.output.

const (
	outputSubject = "writing federate.output"
	// timeToWriteOutput is how long a writer is left alone, if nobody can tell whether it lives.
	timeToWriteOutput = 10 * time.Minute
)

// outputIsDue reports that the last model has yet to be written.
func (d *draft) outputIsDue() bool {
	f, rounds := d.Run.Spec.Federate, d.State.Rounds
	if f == nil || f.Output == "" || !rounds.Complete() || d.State.Groups[f.Group].Ended() {
		return false
	}
	return rounds.Output.Round != rounds.Committed() && rounds.Output.Failure == ""
}

// ClaimOutput makes a process the one that writes the output, and reports whether it has changed s. If
// the path is occupied by something that the run did not put there, it records a failure instead.
func ClaimOutput(s *record.State, path string, occupied bool, by identity.Process, writerIsGone bool, now time.Time) bool {
	output := &s.Rounds.Output
	beingWritten := !output.Since.IsZero() && !writerIsGone && now.Sub(output.Since) < timeToWriteOutput
	switch {
	case beingWritten || output.Round == s.Rounds.Committed() || s.Phase.Ended():
		return false
	case occupied && !output.Owned:
		output.Failure = path + " has appeared since the run was submitted, and is left alone"
	default:
		output.Owned, output.Writer, output.Since = true, by, now
	}
	return true
}

// RecordOutput notes how the writing of a round's model went. A failure that may pass is tried again.
func RecordOutput(s *record.State, path string, round int, failure error, mayPass bool, now time.Time) {
	output := &s.Rounds.Output
	output.Writer, output.Since = identity.Process{}, time.Time{}
	switch {
	case failure == nil:
		output.Round = round
		s.Trouble(now, outputSubject, "")
		s.Log(now, "output", "wrote the model of round %d to %s", round, path)
	case mayPass:
		s.Trouble(now, outputSubject, fmt.Sprintf("%s cannot be written, and is tried again: %v", path, failure))
	default:
		output.Failure = fmt.Sprintf("%s could not be written: %v", path, failure)
	}
}
