package rig

import (
	"testing"

	"github.com/fedsub/fedsub/internal/testing/lab"
)

// Agents also look round at each heartbeat. With these configurations that is so rare that
// whatever is left to it hangs the test, and with SlowPolls so does what is left to a poll.
const (
	SlowBeats = rareBeats + Quick
	SlowPolls = rareBeats + "slurm: {poll_interval: 1h}\n"

	rareBeats = "heartbeat_timeout: 2h\n"
)

// Local starts a parallel test on a machine without Slurm. The user is equipped as a Guest is.
func Local(t *testing.T) *Rig {
	t.Helper()
	t.Parallel()
	return New(t).equip()
}

// Alone starts a parallel test as the only Guest of a cluster. Each conf is a line of slurm.conf.
func Alone(t *testing.T, conf ...string) (*Rig, *lab.Lab) {
	t.Helper()
	t.Parallel()
	l := lab.Start(t, conf...)
	return Guest(t, l, 0), l
}

// Guest returns an ordinary user of a cluster, under one of the accounts of lab.User. Several can
// share an account, each with a home of its own. The configuration is SlowBeats, and ./gate FILE
// waits until that file exists.
func Guest(t testing.TB, l *lab.Lab, account int) *Rig {
	t.Helper()
	return OnLab(t, l, lab.User(t, account)).equip()
}

func (r *Rig) equip() *Rig {
	r.Configure(SlowBeats)
	r.Write("gate", "#!/bin/sh\nuntil [ -e \"$1\" ]; do sleep 0.1; done\n")
	return r
}
