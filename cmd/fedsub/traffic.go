package main

import (
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/backend/rental/vastai"
	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/store"
)

// printTraffic says what a worker on another machine would get and send. best is the first offer, or nil.
func printTraffic(out io.Writer, prefix string, r *store.Run, best *vastai.Quote) {
	traffic, f := control.FirstTraffic(r), r.Spec.Federate
	size := func(bytes int64) string { return humanize.Bytes(uint64(bytes)) }
	onBestOffer := func(down, up int64) string {
		if best == nil || best.DownMbps <= 0 || best.UpMbps <= 0 {
			return ""
		}
		const megabit, gigabyte = 1e6 / 8, 1e9
		seconds := (float64(down)/best.DownMbps + float64(up)/best.UpMbps) / megabit
		dollars := (float64(down)*best.Down + float64(up)*best.Up) / gigabyte
		return fmt.Sprintf(": %s and %s on the first offer", time.Duration(seconds*float64(time.Second)).Round(time.Second), money.Dollars(dollars))
	}
	if traffic.Sync > 0 {
		fmt.Fprintf(out, "%s`sync` sends each machine %s before compression%s.\n", prefix, size(traffic.Sync), onBestOffer(traffic.Sync, 0))
	}
	switch {
	case f == nil:
	case traffic.FirstModel == 0:
		fmt.Fprintf(out, "%sThe model's size is not known before round 0, so its traffic is not counted; federate.init.size gives one to go by.\n", prefix)
	default:
		fmt.Fprintf(out, "%sThe model has %s. With compress: %s, each later round moves about %s to a machine and %s back%s.\n",
			prefix, size(traffic.FirstModel), f.Compress, size(traffic.Down), size(traffic.Up), onBestOffer(traffic.Down, traffic.Up))
	}
}
