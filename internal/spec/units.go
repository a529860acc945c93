package spec

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/fedsub/fedsub/slurm"
)

const (
	quantityPattern = `(\d+\.?\d*|\.\d+)\s*`
	sizePattern     = `^\s*` + quantityPattern + `([KMGTkmgt])[Ii]?[Bb]?\s*$`
	clockPattern    = `\d+-\d+(:\d+){0,2}|\d+:\d+:\d+`
	wantSize        = "a size such as 512M or 16G"
	wantDuration    = "a duration such as 90s, 15m, 1h30m, 2d or 1:30:00"
)

var (
	sizeForm  = regexp.MustCompile(sizePattern)
	clockForm = regexp.MustCompile(`^(` + clockPattern + `)$`)
	twoFields = regexp.MustCompile(`^(\d+):(\d+)$`)
	firstSpan = regexp.MustCompile(`^` + quantityPattern + `([a-z]+)\s*`)
)

// size is read as MiB. G, GB and GiB all mean 1024 MiB, as G does to Slurm.
var size = &shape{
	want:   wantSize,
	schema: object{"type": []string{"string"}, "pattern": sizePattern},
	read: func(text string) (any, error) {
		text = plainSpaces(text)
		if _, bare := parseDecimal(text); bare {
			return nil, fmt.Errorf("%[1]s has no unit; write %[1]sM or %[1]sG", clip(text))
		}
		match := sizeForm.FindStringSubmatch(text)
		if match == nil {
			return nil, mismatch(wantSize, text)
		}
		value, _ := parseDecimal(match[1])
		mib := math.Ldexp(value, 10*(strings.Index("KMGT", strings.ToUpper(match[2]))-1))
		if mib <= 0 || mib > maxMiB {
			return nil, fmt.Errorf("want a size above 0 and up to %dT, got %s", maxMiB>>20, quote(text))
		}
		return int64(math.Ceil(mib)), nil
	},
}

func plainSpaces(text string) string { return strings.Join(strings.Fields(text), " ") }

var timeUnits = map[time.Duration]string{
	time.Millisecond:   "ms msec msecs millisecond milliseconds",
	time.Second:        "s sec secs second seconds",
	time.Minute:        "m min mins minute minutes",
	time.Hour:          "h hr hrs hour hours",
	24 * time.Hour:     "d day days",
	7 * 24 * time.Hour: "w week weeks",
}

func timeUnit(word string) (time.Duration, bool) {
	for unit, words := range timeUnits {
		if strings.Contains(" "+words+" ", " "+word+" ") {
			return unit, true
		}
	}
	return 0, false
}

// parseDuration reads spans with units and those of Slurm's forms that nobody can mistake.
func parseDuration(text string) (time.Duration, error) {
	if value, bare := parseDecimal(text); bare && value == 0 {
		return 0, nil
	} else if bare && value > 0 {
		return 0, fmt.Errorf("%[1]s has no unit; write %[1]ss, %[1]sm or %[1]sh", clip(text))
	}
	if match := twoFields.FindStringSubmatch(text); match != nil {
		return 0, fmt.Errorf("%[1]s:%[2]s is minutes and seconds to Slurm, but hours and minutes on a clock; write %[1]sm%[2]ss or %[1]sh%[2]sm",
			clip(match[1]), clip(match[2]))
	}
	var total float64
	if clockForm.MatchString(text) {
		clock, err := slurm.ParseTime(text)
		if err != nil {
			return 0, err
		}
		total = float64(clock)
	} else {
		for rest, first := strings.ToLower(text), true; first || rest != ""; first = false {
			match := firstSpan.FindStringSubmatch(rest)
			if match == nil {
				return 0, mismatch(wantDuration, text)
			}
			value, finite := parseDecimal(match[1])
			unit, known := timeUnit(match[2])
			if !finite || !known {
				return 0, mismatch(wantDuration, text)
			}
			total += value * float64(unit)
			rest = rest[len(match[0]):]
		}
	}
	tooShort := total != 0 && total < float64(time.Millisecond)
	if tooShort || total > float64(maxDuration) {
		return 0, fmt.Errorf("want a duration from 1ms to %dd, got %s", maxDuration/(24*time.Hour), quote(text))
	}
	return time.Duration(total).Round(time.Millisecond), nil
}

// duration makes the shape of a duration. Besides the usual forms, its text may match also.
func duration(also string, parse func(string) (time.Duration, error)) *shape {
	return &shape{
		want: wantDuration,
		schema: object{"type": []string{"string", "integer"}, "minimum": 0,
			"pattern": `^\s*((` + quantityPattern + `[A-Za-z]+\s*)+|` + clockPattern + `|` + also + `)\s*$`},
		read: func(text string) (any, error) {
			d, err := parse(plainSpaces(text))
			return Duration(d), err
		},
	}
}

var (
	// delay may be zero.
	delay = duration("0", parseDuration)

	// period may not.
	period = duration("0", func(text string) (time.Duration, error) {
		d, err := parseDuration(text)
		if err == nil && d == 0 {
			err = errors.New("want a duration above 0")
		}
		return d, err
	})

	// patience is a time-out that can be switched off.
	patience = duration("0|"+anyCase("never|none"), func(text string) (time.Duration, error) {
		if strings.EqualFold(text, "never") || strings.EqualFold(text, "none") {
			return 0, nil
		}
		return parseDuration(text)
	})

	// timeLimit is what sbatch calls --time, so a bare whole number is minutes.
	timeLimit = duration(`\d+`, func(text string) (time.Duration, error) {
		if text != "" && strings.Trim(text, "0123456789") == "" {
			text += "m"
		}
		d, err := parseDuration(text)
		if err == nil && d == 0 {
			err = errors.New("want a duration above 0; leave the key out for the partition's default")
		}
		return d, err
	})
)
