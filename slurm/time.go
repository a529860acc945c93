package slurm

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

var timeLimit = regexp.MustCompile(`^(?:(\d{1,5})-)?(\d{1,6})(?::(\d{1,6}))?(?::(\d{1,6}))?$`)

// ParseTime reads a time limit as Slurm does: "90" is minutes, "1:30" minutes and seconds,
// "1:30:00" hours, minutes and seconds, and "2-3", "2-3:04" and "2-3:04:05" begin with days and
// hours. No limit ("0", "UNLIMITED", "INFINITE", "NONE") is zero.
func ParseTime(text string) (time.Duration, error) {
	switch strings.ToUpper(text) {
	case "UNLIMITED", "INFINITE", "NONE":
		return 0, nil
	}
	match := timeLimit.FindStringSubmatch(text)
	if match == nil || number(match[1]) > 36500 {
		return 0, fmt.Errorf("%q is not a Slurm time limit; write minutes, H:MM:SS or D-HH:MM:SS", text)
	}
	days, hours, minutes, seconds := match[1], match[2], match[3], match[4]
	if days == "" && seconds == "" {
		hours, minutes, seconds = "", match[2], match[3]
	}
	return time.Duration(24*number(days)+number(hours))*time.Hour +
		time.Duration(number(minutes))*time.Minute + time.Duration(number(seconds))*time.Second, nil
}

// parseMoment reads epoch seconds, or the local time that Slurm prints if a site's wrapper has
// reset SLURM_TIME_FORMAT. Anything else is the zero time.
func parseMoment(text string) time.Time {
	if seconds := number(text); seconds > 0 {
		return time.Unix(int64(seconds), 0).UTC()
	}
	moment, err := time.ParseInLocation("2006-01-02T15:04:05", text, time.Local)
	if err != nil {
		return time.Time{}
	}
	return moment.UTC()
}
