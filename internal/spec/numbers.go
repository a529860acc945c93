package spec

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

const decimalPattern = `[+-]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][+-]?\d+)?`

var (
	decimal      = regexp.MustCompile(`^` + decimalPattern + `$`)
	commaInDigit = regexp.MustCompile(`\d,\d`)
)

// parseDecimal knows base ten only, so 010 is ten.
func parseDecimal(text string) (float64, bool) {
	text = strings.TrimSpace(text)
	if !decimal.MatchString(text) {
		return 0, false
	}
	value, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	return value, err == nil
}

// mismatch is the error for text that is not what a key wants.
func mismatch(want, text string) error {
	if commaInDigit.MatchString(text) {
		return fmt.Errorf("want %s, got %s: a comma may mark thousands or decimals; write 1500 or 1.5", want, quote(text))
	}
	return fmt.Errorf("want %s, got %s", want, quote(text))
}

func numberSchema(jsonType, pattern string, bounds object) object {
	bounds["type"] = []string{jsonType, "string"}
	bounds["pattern"] = `^\s*` + pattern + `\s*$`
	return bounds
}

func whole(least, most int64) *shape {
	const want = "a whole number"
	return &shape{
		want:   want,
		schema: numberSchema("integer", decimalPattern, object{"minimum": least, "maximum": most}),
		read: func(text string) (any, error) {
			value, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
			exact := true
			if err != nil {
				float, ok := parseDecimal(text)
				if !ok || float != math.Trunc(float) {
					return nil, mismatch(want, text)
				}
				value, exact = int64(float), math.Abs(float) < 1<<53
			}
			if !exact || value < least || value > most {
				return nil, fmt.Errorf("want %s from %d to %d, got %s", want, least, most, clip(text))
			}
			return value, nil
		},
	}
}

func number(want, pattern string, parse func(string) (float64, bool), least, most float64) *shape {
	return &shape{
		want:   want,
		schema: numberSchema("number", pattern, object{"minimum": least, "maximum": most}),
		read: func(text string) (any, error) {
			value, ok := parse(strings.TrimSpace(text))
			if !ok || value < least || value > most {
				return nil, mismatch(want, text)
			}
			return value, nil
		},
	}
}

var (
	amount     = number("a number, 0 or above", decimalPattern, parseDecimal, 0, math.MaxFloat32)
	share      = number("a share from 0 to 1, such as 0.1 or 10%", decimalPattern+`\s*%?`, parseShare, 0, 1)
	allOrShare = number("all, or a share such as 0.1 or 10%", `(all|`+decimalPattern+`\s*%?)`, parseAllOrShare, 0, 1)
	dollars    = number("US dollars, such as 25 or 0.60", `\$?`+decimalPattern+`\s*(USD|usd|\$)?`, parseDollars, 0, 1e7)
	cuda       = number("a CUDA version such as 12.4", decimalPattern, parseDecimal, 0, 100)
	gpus       = number("a whole number up to 1024, or a fraction from 0.01 to below 1", decimalPattern+`(/\d+)?`, parseGPUs, 0, 1024)
)

func parseShare(text string) (float64, bool) {
	if percent, found := strings.CutSuffix(text, "%"); found {
		return parseDecimal(strings.TrimSpace(percent) + "e-2")
	}
	return parseDecimal(text)
}

func parseAllOrShare(text string) (float64, bool) {
	if strings.EqualFold(text, "all") {
		return 1, true
	}
	return parseShare(text)
}

func parseDollars(text string) (float64, bool) {
	for _, unit := range []string{"USD", "usd", "$"} {
		if bare, found := strings.CutSuffix(text, unit); found {
			text = bare
			break
		}
	}
	return parseDecimal(strings.TrimPrefix(text, "$"))
}

func parseGPUs(text string) (float64, bool) {
	top, bottom, isRatio := strings.Cut(text, "/")
	value, ok := parseDecimal(top)
	if isRatio {
		divisor, err := strconv.ParseUint(bottom, 10, 16)
		value, ok = value/float64(divisor), ok && err == nil && divisor > 0
	}
	isWhole := value == math.Trunc(value)
	isShare := value >= 0.01 && value < 1
	return value, ok && (isWhole || isShare)
}

func parseBool(text string) (value, ok bool) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "on", "1":
		return true, true
	case "false", "no", "off", "0":
		return false, true
	}
	return false, false
}

var boolean = &shape{
	want: "true or false",
	schema: object{"type": []string{"boolean", "string", "integer"}, "minimum": 0, "maximum": 1,
		"pattern": `^\s*(` + anyCase("true|yes|on|1|false|no|off|0") + `)\s*$`},
	read: func(text string) (any, error) {
		value, ok := parseBool(text)
		if !ok {
			return nil, fmt.Errorf("want true or false, got %s", quote(text))
		}
		return value, nil
	},
}
