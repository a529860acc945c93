package transport

import (
	"path/filepath"
	"testing"
)

func TestAMeterCountsOnlyWhatMovesUnderItsContext(t *testing.T) {
	const size, overhead = 3 * blockSize, 2000
	c, _, _ := connect(t, t.TempDir(), nil)
	local := write(t, filepath.Join(t.TempDir(), "file"), noise(size))
	var push, again, pull Meter
	must(t, c.Push(push.Counting(t.Context()), local, "file", nil))
	must(t, c.Push(again.Counting(t.Context()), local, "file", nil))
	must(t, c.Pull(pull.Counting(t.Context()), "file", local+".back", size, nil))
	for name, test := range map[string]struct{ got, least int64 }{
		"sent by a push": {push.Sent.Load(), size}, "received by a push": {push.Received.Load(), 0},
		"sent by a second push": {again.Sent.Load(), 0}, "received by a pull": {pull.Received.Load(), size},
	} {
		if test.got < test.least || test.got > test.least+overhead {
			t.Errorf("%d bytes were %s, want a little over %d", test.got, name, test.least)
		}
	}
}
