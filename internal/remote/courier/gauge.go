package courier

import "time"

// retryAfter is how many transfers go plain before the codec is timed again. A busy moment must not
// rule it out for good.
const retryAfter = 15

// A gauge tells whether exact compression saves time in one direction of a link.
type gauge struct {
	// These are the latest seconds for a byte on the link, and for a byte of a model in the codec at both ends.
	link, codec float64
	// saved is the share of a model's bytes that the latest difference saved.
	saved float64
	// plainSince counts the transfers since the codec was last used.
	plainSince int
}

func (g *gauge) worthCompressing() bool {
	untried := g.codec == 0
	return untried || g.plainSince >= retryAfter || g.saved*g.link > g.codec
}

func (g *gauge) notePlain(size int64, took time.Duration) {
	g.plainSince++
	g.link = took.Seconds() / float64(size)
}

// noteDifference takes the sizes of a model and its stream, and the time on the link and in all.
func (g *gauge) noteDifference(size, streamSize int64, onLink, inAll time.Duration) {
	*g = gauge{
		link:  onLink.Seconds() / float64(streamSize),
		codec: (inAll - onLink).Seconds() / float64(size),
		saved: 1 - float64(streamSize)/float64(size),
	}
}
