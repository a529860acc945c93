// Package array reads and writes the indexes and ids of job arrays, in Slurm's syntax. It is pure.
package array

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// span is the indexes from first to last, a step apart.
type span struct{ first, last, step int }

// Indexes is a set of indexes, as in "1,4-10:2%3".
type Indexes struct {
	spans []span
	// Throttle is the most elements that may run at once, or zero.
	Throttle int
}

var spanText = regexp.MustCompile(`^(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?$`)

// Parse reads the value of sbatch's --array.
func Parse(text string) (Indexes, error) {
	malformed := fmt.Errorf("%.40q is not a list of indexes; write one such as 0-9, 1,3,5 or 0-99:2%%4", text)
	list, throttle, throttled := strings.Cut(text, "%")
	var indexes Indexes
	if throttled {
		n, err := strconv.Atoi(strings.TrimSuffix(throttle, "]"))
		if err != nil || n < 0 {
			return Indexes{}, malformed
		}
		indexes.Throttle = n
	}
	for item := range strings.SplitSeq(strings.Trim(list, "[]"), ",") {
		match := spanText.FindStringSubmatch(item)
		if match == nil {
			return Indexes{}, malformed
		}
		// The pattern allows only numbers that fit.
		first, _ := strconv.Atoi(match[1])
		last, _ := strconv.Atoi(cmp.Or(match[2], match[1]))
		step, _ := strconv.Atoi(cmp.Or(match[3], "1"))
		if last < first {
			return Indexes{}, malformed
		}
		indexes.spans = append(indexes.spans, span{first, last, step})
	}
	return indexes, nil
}

// Contains reports whether index is in the set.
func (x Indexes) Contains(index int) bool {
	return slices.ContainsFunc(x.spans, func(s span) bool {
		return s.first <= index && index <= s.last && (index-s.first)%s.step == 0
	})
}

// List returns the indexes in ascending order. It reports false if there are more than most.
func (x Indexes) List(most int) (list []int, fits bool) {
	for _, s := range x.spans {
		if len(list)+(s.last-s.first)/s.step >= most {
			return nil, false
		}
		for index := s.first; index <= s.last; index += s.step {
			list = append(list, index)
		}
	}
	slices.Sort(list)
	return slices.Compact(list), true
}

// Format writes ascending indexes, as in "0-3,7". Several that are evenly spaced are written with their step.
func Format(indexes []int) string {
	if step := Step(indexes); step > 1 {
		return fmt.Sprintf("%d-%d:%d", indexes[0], indexes[len(indexes)-1], step)
	}
	return formatRuns(indexes)
}

func formatRuns(indexes []int) string {
	var items []string
	for len(indexes) > 0 {
		n := 1
		for n < len(indexes) && indexes[n] == indexes[0]+n {
			n++
		}
		item := strconv.Itoa(indexes[0])
		if n > 1 {
			item += "-" + strconv.Itoa(indexes[n-1])
		}
		items = append(items, item)
		indexes = indexes[n:]
	}
	return strings.Join(items, ",")
}

// Step is the distance between ascending indexes if they are evenly spaced, and otherwise 1.
func Step(indexes []int) int {
	if len(indexes) < 3 {
		return 1
	}
	step := indexes[1] - indexes[0]
	for i, index := range indexes {
		if index != indexes[0]+i*step {
			return 1
		}
	}
	return step
}

// An id is a number, then "_" and the elements if it is an array's, then ";" and the cluster if it names one.

// SplitID returns the id of the whole array, and the text that names its elements. That text is
// empty for any other job.
func SplitID(id string) (whole, elements string) {
	number, rest, isArray := strings.Cut(id, "_")
	if !isArray || strings.Trim(number, "0123456789") != "" {
		return id, ""
	}
	elements, cluster, named := strings.Cut(rest, ";")
	if named {
		return number + ";" + cluster, elements
	}
	return number, elements
}

// WholeID returns the id of the array that an element belongs to. Any other id is returned as it is.
func WholeID(id string) string {
	whole, _ := SplitID(id)
	return whole
}

// ElementID returns the id of some elements of an array. The indexes ascend.
func ElementID(whole string, indexes ...int) string {
	elements := formatRuns(indexes)
	if len(indexes) > 1 {
		elements = "[" + elements + "]"
	}
	number, cluster, named := strings.Cut(whole, ";")
	if named {
		return number + "_" + elements + ";" + cluster
	}
	return number + "_" + elements
}

var throttleInID = regexp.MustCompile(`%\d+\]`)

// WithoutThrottle turns the id in a listing into one that scancel takes.
func WithoutThrottle(id string) string { return throttleInID.ReplaceAllString(id, "]") }
