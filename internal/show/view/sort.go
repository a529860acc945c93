package view

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// ownKeys are what any run can be sorted by. A metric or a swept variable of the same name comes first.
var ownKeys = []string{"name", "state", "round", "cost"}

// SortKeys lists what these runs can be sorted by: their figures, their swept variables, and ownKeys.
func SortKeys(runs []Summary) (keys []string) {
	seen := map[string]bool{}
	add := func(names []string) {
		for _, name := range names {
			if !seen[name] {
				keys, seen[name] = append(keys, name), true
			}
		}
	}
	for _, s := range runs {
		add(ByImportance(&s.Spec, slices.Collect(maps.Keys(s.Values())), s.Scored))
	}
	for _, s := range runs {
		add(slices.Sorted(maps.Keys(s.Sweep)))
	}
	add(ownKeys)
	return keys
}

// SortKey returns the key that a user means. A list has an evaluation's score under its bare name,
// where reports write evaluate.NAME.
func SortKey(runs []Summary, typed string) string {
	name := strings.TrimPrefix(typed, "evaluate.")
	if isScored(runs, name) {
		return name
	}
	return typed
}

func isScored(runs []Summary, name string) bool {
	return slices.ContainsFunc(runs, func(s Summary) bool { return slices.Contains(s.Scored, name) })
}

// Sort orders runs by one of their SortKeys: by a metric with the best first, and by anything else
// with the lowest first. Runs that lack the value, or have NaN, come last in either direction.
// A figure from training does not compare with a score of the same name, so it comes after the scores.
func Sort(runs []Summary, key string, reverse bool) {
	pick, descending := sortBy(runs, key)
	values, anyIsScored := map[string]any{}, isScored(runs, key)
	for i, s := range runs {
		values[s.ID] = pick(s)
		runs[i].lacksScore = anyIsScored && !slices.Contains(s.Scored, key)
	}
	slices.SortStableFunc(runs, func(a, b Summary) int {
		first, second := values[a.ID], values[b.ID]
		if order := sortClass(first) - sortClass(second); order != 0 {
			return order
		}
		if a.lacksScore && !b.lacksScore {
			return 1
		} else if b.lacksScore && !a.lacksScore {
			return -1
		}
		if descending != reverse {
			first, second = second, first
		}
		if number, isNumber := first.(float64); isNumber {
			return cmp.Compare(number, second.(float64))
		}
		firstText, _ := first.(string)
		secondText, _ := second.(string)
		return strings.Compare(firstText, secondText)
	})
}

// sortBy returns what picks a run's value for a key, which is a float64, a string or nil.
func sortBy(runs []Summary, key string) (pick func(Summary) any, descending bool) {
	if i := slices.IndexFunc(runs, func(s Summary) bool { return s.Values()[key] != nil }); i >= 0 {
		return func(s Summary) any { return s.Values()[key] }, !LowerIsBetter(&runs[i].Spec, key)
	}
	isSwept := slices.ContainsFunc(runs, func(s Summary) bool { return s.sweptValue(key) != nil })
	return func(s Summary) any {
		if isSwept {
			return s.sweptValue(key)
		}
		return map[string]any{"name": s.Name, "state": string(s.State), "round": float64(s.Round), "cost": s.Cost}[key]
	}, false
}

// sweptValue is a number where the text is one, so that 1e-3 sorts before 0.01.
func (s Summary) sweptValue(name string) any {
	text, found := s.Sweep[name]
	if !found {
		return nil
	}
	if number, err := strconv.ParseFloat(text, 64); err == nil {
		return number
	}
	return text
}

// sortClass puts numbers first, then text, then NaN, and then what is missing.
func sortClass(value any) int {
	switch value := value.(type) {
	case float64:
		if math.IsNaN(value) {
			return 2
		}
		return 0
	case string:
		return 1
	}
	return 3
}
