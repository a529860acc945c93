package report

import (
	"strconv"
	"time"

	"github.com/fedsub/fedsub/internal/show/view"
)

// duration is view.Span with three digits below a minute, as a round can take less than a second.
func duration(d time.Duration) string {
	switch {
	case d <= 0 || d >= time.Minute:
		return view.Span(d)
	case d < 999*time.Millisecond:
		return strconv.FormatFloat(d.Seconds()*1000, 'g', 3, 64) + "ms"
	}
	return strconv.FormatFloat(d.Seconds(), 'g', 3, 64) + "s"
}

func moment(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05") }
