package agent

import (
	"fmt"
	"time"

	"github.com/fedsub/fedsub/internal/record"
)

// reportTrouble has status show what holds this agent up, or with a nil error that it has passed.
// On a full disk it may reach only the log.
func (a *Agent) reportTrouble(subject string, err error) {
	text := ""
	if err != nil {
		text = fmt.Sprintf("%s fails on %s, and is tried again: %v", subject, a.Run.Home.Self.Host, err)
		a.Log.Warn(text)
	}
	shown := a.readState().Troubles[subject] != ""
	troubled := err != nil
	if shown != troubled {
		_ = a.changeState(func(s *record.State) { s.Trouble(a.now(), subject, text) })
	}
}

// awaitRoom waits until the disk has room for a file of that size, or the agent is halted.
func (a *Agent) awaitRoom(size int64) {
	for {
		noRoom := a.Run.Room(size)
		a.reportTrouble("writing updates", noRoom)
		if noRoom == nil || !a.sleep(min(a.Config.Beat(), 5*time.Second)) {
			return
		}
	}
}

// reportUnknownKey tells the user of a key in a result that means nothing, since a misspelt
// "samples" would otherwise give every update the same weight without a word.
func (a *Agent) reportUnknownKey(key string) {
	const subject = "results"
	if a.cachedState().Troubles[subject] != "" {
		return
	}
	text := fmt.Sprintf(`%s wrote the key %.40q to $FEDSUB_RESULT, which is ignored; the keys are "samples", "metrics", "buffers" and "stop"`, a.ID, key)
	_ = a.changeState(func(s *record.State) { s.Trouble(a.now(), subject, text) }) // the next task tries again
}

// reportLostState tells the user that a client has begun afresh, since that changes what the run computes.
func (a *Agent) reportLostState(client int) {
	text := fmt.Sprintf("client %d has gone on without its state, which is not on %s and may not travel through the shared filesystem; "+
		"pin such a client to one host, or add the cluster to its pin", client, a.Host)
	_ = a.retry(a.untilHalted, "record that a state is lost", func() error {
		return a.changeState(func(s *record.State) { s.Trouble(a.now(), fmt.Sprint("the state of client ", client), text) })
	})
}
