package spec

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

const (
	timeOfDay     = `([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d)?`
	momentPattern = `^(\d{4}-\d\d-\d\d([T ]` + timeOfDay + `)?|` + timeOfDay + `( ?(am|pm|AM|PM))?` +
		`|now(\+\d+((second|minute|hour|day|week)s?)?)?|today|tomorrow|midnight|noon|fika|teatime)$`
)

var (
	momentForm = regexp.MustCompile(momentPattern)
	localDate  = regexp.MustCompile(`^\d\d?[/.]\d\d?`)
)

const wantMoment = "a time such as 22:00, 2030-01-31, 2030-01-31T22:00 or now+2hours"

// moment is what sbatch takes for --begin and --deadline, less its American dates: it reads
// 01/02/30 and 01.02.30 as January 2, and much of the world does not.
var moment = &shape{
	want:     wantMoment,
	verbatim: true,
	schema:   object{"type": []string{"string"}, "pattern": momentPattern},
	read: func(text string) (any, error) {
		text = plainSpaces(text)
		if localDate.MatchString(text) {
			return nil, fmt.Errorf("%s may start with the day or the month; write year-month-day, as in 2030-01-31", quote(text))
		}
		if !momentForm.MatchString(text) {
			return nil, fmt.Errorf("want %s, got %s", wantMoment, quote(text))
		}
		if !strings.Contains(text, "-") {
			return strings.ReplaceAll(text, " ", ""), nil
		}
		if _, err := time.Parse(time.DateOnly, text[:len(time.DateOnly)]); err != nil {
			return nil, fmt.Errorf("there is no such day as %s; write year-month-day", quote(text))
		}
		return strings.Replace(text, " ", "T", 1), nil
	},
}
