package view

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"gonum.org/v1/gonum/stat"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
)

func phaseColour(p record.Phase) tty.Colour {
	switch p {
	case record.Finished:
		return tty.Green
	case record.Errored:
		return tty.Red
	case record.Running:
		return tty.Cyan
	case record.Aborted:
		return tty.Magenta
	case record.Initializing, record.Scheduling, record.Restarting, record.Resizing, record.Pending:
		return tty.Yellow
	}
	return tty.Plain
}

func phaseText(p record.Phase) tty.Line { return phaseColour(p).Text(string(p)) }

// Span writes a duration in its two largest units.
func Span(d time.Duration) string {
	s := int64(max(d, 0).Round(time.Second).Seconds())
	switch {
	case s < 60:
		return fmt.Sprintf("%ds", s)
	case s < 3600:
		return fmt.Sprintf("%dm%02ds", s/60, s%60)
	case s < 86400:
		return fmt.Sprintf("%dh%02dm", s/3600, s/60%60)
	}
	return fmt.Sprintf("%dd%02dh", s/86400, s/3600%24)
}

// seconds is a duration that cannot overflow.
func seconds(s float64) time.Duration { return time.Duration(min(s, 9e9) * float64(time.Second)) }

// Number writes four digits, or all those before the point where that is short enough.
func Number(value float64) string {
	size := math.Abs(value)
	fourToSevenDigits := size >= 1e3 && size < 1e7
	shortInteger := value == math.Trunc(value) && size < 1e12
	if fourToSevenDigits || shortInteger {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'g', 4, 64)
}

// Count writes a number of things whose plural ends in s.
func Count(n int, thing string) string {
	if n != 1 {
		thing += "s"
	}
	return fmt.Sprint(n, " ", thing)
}

// withCode adds a failed command's exit code to a reason that does not give it.
func withCode(reason string, code *int, failed bool) string {
	hasCode := failed && code != nil && *code != 0
	if !hasCode || strings.Contains(reason, fmt.Sprint("code ", *code)) {
		return reason
	}
	return fmt.Sprintf("%s (exit code %d)", reason, *code)
}

// sparkline draws values in at most width columns, each the mean of its share.
func sparkline(style tty.Style, values []float64, width int) string {
	columns := make([]float64, min(len(values), width))
	if len(columns) < 2 {
		return ""
	}
	for i := range columns {
		share := slices.Clone(values[i*len(values)/len(columns) : (i+1)*len(values)/len(columns)])
		for j := range share {
			share[j] /= 2 * maxPoints // so that no sum or difference overflows
		}
		columns[i] = stat.Mean(share, nil)
	}
	levels := []rune(style.Pick("▁▂▃▄▅▆▇█", "_.-=+*#@"))
	low, high := slices.Min(columns), slices.Max(columns)
	var b strings.Builder
	for _, value := range columns {
		level := 0
		if high > low {
			level = int(math.Round((value - low) / (high - low) * float64(len(levels)-1)))
		}
		b.WriteRune(levels[level])
	}
	return b.String()
}

func bar(style tty.Style, colour tty.Colour, share float64, width int) tty.Line {
	if width <= 0 {
		return nil
	}
	full := int(min(max(share, 0), 1) * float64(width))
	return tty.Join("", colour.Text(strings.Repeat(style.Pick("━", "#"), full)), tty.Dim.Text(strings.Repeat(style.Pick("─", "-"), width-full)))
}

// more ends a table that does not show all its rows.
func more(style tty.Style, hidden int) tty.Line {
	return style.Cut(tty.Dim.Text(fmt.Sprintf("and %d more", hidden)), style.Width)
}
