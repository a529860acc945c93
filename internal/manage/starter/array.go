package starter

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const arrayIndex = "SLURM_ARRAY_TASK_ID"

// convertArray makes a worker of each index or, where an index has several tasks, a run.
func (c *conversion) convertArray() {
	d, ok := c.take("array")
	if !ok {
		return
	}
	ranges, throttle, throttled := strings.Cut(d.value, "%")
	indexes := arrayIndexes(ranges)
	first, step, regular := progression(indexes)
	fitsSweep := len(indexes) <= maxRuns
	fitsCount := c.Gang == "" && regular
	if len(indexes) == 0 || (!fitsSweep && !fitsCount) {
		c.note(d.line, "%s is left out: it is malformed or has too many indexes; set count or sweep", d)
		return
	}
	if throttled {
		c.note(d.line, "the array's limit of %s at a time is left out; slurm.max_jobs and slurm.max_gpus in the configuration hold work back", throttle)
	}
	words := strings.Fields(strings.Trim(fmt.Sprint(indexes), "[]"))
	if c.Gang != "" {
		c.Sweep = map[string][]string{arrayIndex: words}
		return
	}
	c.Count, c.OnFailure = len(indexes), "continue"
	switch {
	case regular && first == 0 && step == 1:
		c.exports = append(c.exports, arrayIndex+"=$FEDSUB_RANK")
	case regular:
		c.exports = append(c.exports, fmt.Sprintf("%s=$((%d + %d * FEDSUB_RANK))", arrayIndex, first, step))
	default:
		c.exports = append(c.exports, fmt.Sprintf("%s=$(echo %s | cut -d ' ' -f $((FEDSUB_RANK + 1)))", arrayIndex, strings.Join(words, " ")))
	}
}

var arrayRange = regexp.MustCompile(`^(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?$`)

// arrayIndexes expands "1,4-10:2". It returns nothing for a list that is malformed or too long.
func arrayIndexes(ranges string) []int {
	var indexes []int
	for item := range strings.SplitSeq(strings.Trim(ranges, "[]"), ",") {
		match := arrayRange.FindStringSubmatch(item)
		if match == nil {
			return nil
		}
		// The pattern allows only numbers that fit.
		first, _ := strconv.Atoi(match[1])
		last, _ := strconv.Atoi(cmp.Or(match[2], match[1]))
		step, _ := strconv.Atoi(cmp.Or(match[3], "1"))
		if last < first || len(indexes)+(last-first)/step >= maxCount {
			return nil
		}
		for index := first; index <= last; index += step {
			indexes = append(indexes, index)
		}
	}
	slices.Sort(indexes)
	return slices.Compact(indexes)
}

// progression reports whether the indexes rise by one and the same step.
func progression(indexes []int) (first, step int, regular bool) {
	if len(indexes) == 0 {
		return 0, 0, false
	}
	first, step = indexes[0], 1
	if len(indexes) > 1 {
		step = indexes[1] - first
	}
	for i, index := range indexes {
		if index != first+i*step {
			return 0, 0, false
		}
	}
	return first, step, true
}
