package report

import (
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/view/tty"
)

// tail returns the last lines of a log, as a terminal would have left them.
func tail(path string) string {
	const maxBytes, maxLines = 4 << 10, 20
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return ""
	}
	data, _ := io.ReadAll(io.NewSectionReader(f, max(info.Size()-maxBytes, 0), maxBytes))
	lines := strings.Split(strings.TrimRight(string(data), "\r\n"), "\n")
	if info.Size() > maxBytes && len(lines) > 1 {
		lines = lines[1:] // it lacks its start
	}
	lines = lines[max(len(lines)-maxLines, 0):]
	for i, line := range lines {
		line = strings.TrimRight(line, "\r")
		lines[i] = tty.CleanLine(line[strings.LastIndexByte(line, '\r')+1:])
	}
	return strings.Join(lines, "\n")
}

// duration writes the two largest units.
func duration(d time.Duration) string {
	two := func(large, small time.Duration, first, second string) string {
		if d = d.Round(small); d%large == 0 {
			return fmt.Sprintf("%d%s", d/large, first)
		}
		return fmt.Sprintf("%d%s %d%s", d/large, first, d%large/small, second)
	}
	switch {
	case d <= 0:
		return "0s"
	case d < 999*time.Millisecond:
		return strconv.FormatFloat(d.Seconds()*1000, 'g', 3, 64) + "ms"
	case d < time.Minute:
		return strconv.FormatFloat(d.Seconds(), 'g', 3, 64) + "s"
	case d < time.Hour:
		return two(time.Minute, time.Second, "m", "s")
	case d < 24*time.Hour:
		return two(time.Hour, time.Minute, "h", "m")
	}
	return two(24*time.Hour, time.Hour, "d", "h")
}

// number writes four digits, or all those before the point of a number below ten million.
func number(value float64) string {
	if size := math.Abs(value); size >= 1e3 && size < 1e7 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'g', 4, 64)
}

func moment(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05") }
