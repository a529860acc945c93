package agent

import (
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// noteEffort adds a task to the attempt's effort, which the next heartbeat records. missed means that
// its round closed without it.
func (t *trainer) noteEffort(task *round.Task, times record.Contribution, transfer executor.Transfer, missed bool) {
	if !task.Scores && !missed {
		t.lastUpload = transfer.Up.Time
	}
	if t.Run.Format == 1 { // older builds would drop it
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	effort := &t.attempt.Effort
	effort.Elapsed = times.End.Sub(t.attempt.Start).Seconds()
	effort.Transfer += times.Download + times.Upload
	effort.Sent += transfer.Down.Bytes
	effort.Received += transfer.Up.Bytes
	if task.Scores {
		effort.Scoring += times.Training()
		return
	}
	effort.Training += times.Training()
	if missed {
		effort.Missed++
		effort.MissedInARow++
	} else if !t.halted() && !t.state.Value.Rounds.Complete() {
		effort.MissedInARow = 0
	}
}
