package vasttest

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
)

func merge(into, from object) object {
	maps.Copy(into, from)
	return into
}

// matches applies filters of the form {"FIELD": {"OPERATOR": VALUE}} to a row.
func matches(row, filters object) (bool, error) {
	match := true
	for field, filter := range filters {
		have, known := row[field]
		if !known {
			return false, fmt.Errorf("%s is not a valid search key", field)
		}
		tests, isObject := filter.(object)
		if !isObject {
			return false, fmt.Errorf("%s needs an operator", field)
		}
		for operator, want := range tests {
			list, _ := want.([]any)
			in, order := slices.ContainsFunc(list, func(v any) bool { return compare(have, v) == 0 }), compare(have, want)
			holds, known := map[string]bool{
				"eq": order == 0, "neq": order != 0, "gt": order > 0, "gte": order >= 0, "lt": order < 0, "lte": order <= 0, "in": in, "notin": !in,
			}[operator]
			if !known {
				return false, fmt.Errorf("%s is not an operator", operator)
			}
			match = match && holds
		}
	}
	return match, nil
}

func compare(a, b any) int {
	if x, y := numberOr(a, math.NaN()), numberOr(b, math.NaN()); !math.IsNaN(x) && !math.IsNaN(y) {
		return cmp.Compare(x, y)
	}
	return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b))
}

func sortRows(rows []object, field string, descending bool) {
	slices.SortStableFunc(rows, func(a, b object) int {
		if descending {
			a, b = b, a
		}
		return compare(a[field], b[field])
	})
}
