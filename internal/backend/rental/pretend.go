package rental

import (
	"net"
	"net/url"
)

// Pretend reports whether a market's address is that of a rehearsal, whose money is not real. Only
// loopback counts: any other address may be a way to vast.ai itself.
func Pretend(market string) bool {
	u, err := url.Parse(market)
	return err == nil && (u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback())
}
