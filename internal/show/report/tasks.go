package report

import (
	"encoding/binary"
	"time"
)

// taskList holds what one worker did in rounds. A large run has millions of these spans, so each
// is stored as its differences from the one before, which take about 13 bytes.
type taskList struct {
	packed []byte
	count  int
	last   span
}

func (l *taskList) add(s span) {
	differences := [...]int64{
		int64(s.from - l.last.to), int64(s.to - s.from), int64(s.round - l.last.round), int64(s.client - l.last.client), int64(s.activity),
	}
	for _, difference := range differences {
		l.packed = binary.AppendVarint(l.packed, difference)
	}
	l.count++
	l.last = s
}

// all returns the spans in the order in which they were added.
func (l *taskList) all() []span {
	rest := l.packed
	next := func() int64 {
		value, size := binary.Varint(rest)
		rest = rest[size:]
		return value
	}
	spans := make([]span, l.count)
	var s span
	for i := range spans {
		s.from = s.to + time.Duration(next())
		s.to = s.from + time.Duration(next())
		s.round += int32(next())
		s.client += int32(next())
		s.activity = activity(next())
		spans[i] = s
	}
	return spans
}
