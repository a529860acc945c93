package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/show/view"
)

// setting is something in which runs differ, with each run's value. An empty one is not set.
type setting struct {
	name   string
	values []string
}

// differingSettings lists the swept variables first, and then the other keys of the runs' specs.
func differingSettings(statuses []*view.Status) (settings []setting) {
	var swept, keys []map[string]string
	for _, s := range statuses {
		swept, keys = append(swept, s.Spec.Sweep), append(keys, specKeys(s))
	}
	settings = differing(withUnsweptValues(swept, keys))
	for _, key := range differing(keys) {
		// A swept variable is also in the env of every group, and an evaluator inherits most of its keys.
		isRepeat := func(earlier setting) bool {
			return lastPart(earlier.name) == lastPart(key.name) && slices.Equal(earlier.values, key.values)
		}
		if !slices.ContainsFunc(settings, isRepeat) {
			settings = append(settings, key)
		}
	}
	for i, s := range settings {
		isSwept := slices.ContainsFunc(swept, func(sweep map[string]string) bool { return sweep[s.name] != "" })
		if !isSwept && mayHoldSecrets.MatchString(s.name) {
			settings[i].values = masked(s.values)
		}
	}
	return settings
}

// withUnsweptValues gives a run from outside a sweep, such as a fork, its own value of what the others
// sweep. It leaves out a variable's value that may be a token.
func withUnsweptValues(swept, keys []map[string]string) (filled []map[string]string) {
	valuesOf := map[string][]string{}
	for _, sweep := range swept {
		for name, value := range sweep {
			valuesOf[name] = append(valuesOf[name], value)
		}
	}
	for i, sweep := range swept {
		values := map[string]string{}
		for name, sweptValues := range valuesOf {
			own := cmp.Or(keys[i]["env."+name], keys[i][strings.TrimPrefix(name, ".")])
			if plainValue.MatchString(own) || slices.Contains(sweptValues, own) {
				values[name] = own
			}
		}
		maps.Copy(values, sweep)
		filled = append(filled, values)
	}
	return filled
}

func differing(runs []map[string]string) (settings []setting) {
	all := map[string]string{}
	for _, values := range runs {
		maps.Copy(all, values)
	}
	// The keys of a run's main group have no prefix, and go before those of the same name in other groups.
	byDepth := func(a, b string) int {
		return cmp.Or(strings.Count(a, ".")-strings.Count(b, "."), strings.Compare(a, b))
	}
	for _, name := range slices.SortedFunc(maps.Keys(all), byDepth) {
		s := setting{name: name}
		for _, values := range runs {
			s.values = append(s.values, values[name])
		}
		if slices.Min(s.values) != slices.Max(s.values) {
			settings = append(settings, s)
		}
	}
	return settings
}

func lastPart(key string) string { return key[strings.LastIndexByte(key, '.')+1:] }

var (
	mayHoldSecrets = regexp.MustCompile(`(^|\.)(env\.|setup$|script\.)`)
	// A short number or a truth value is a hyperparameter, not a token.
	plainValue = regexp.MustCompile(`(?i)^(|true|false|-?\d{0,7}(\.\d{1,12})?(e[-+]?\d{1,3})?)$`)
)

// masked tells which runs agree in a value, without giving the value.
func masked(values []string) (shown []string) {
	var seen []string
	for _, value := range values {
		if plainValue.MatchString(value) {
			shown = append(shown, value)
			continue
		}
		if !slices.Contains(seen, value) {
			seen = append(seen, value)
		}
		shown = append(shown, fmt.Sprintf("(text %d)", slices.Index(seen, value)+1))
	}
	return shown
}

// specKeys returns a run's settings by their dotted keys, without those that only say where its files are.
func specKeys(s *view.Status) map[string]string {
	keys := map[string]string{}
	rest := s.Spec
	rest.Name, rest.Dir, rest.Sweep, rest.Snapshot, rest.Groups = "", "", nil, nil, nil
	flatten(keys, "", asJSON(rest))
	for i, g := range s.Spec.Groups {
		prefix := g.Name + "."
		if i == 0 {
			prefix = ""
		}
		g.Name, g.Workdir = "", ""
		flatten(keys, prefix, asJSON(g))
	}
	delete(keys, "federate.output")
	if git := s.Code.Git; git != nil {
		keys["git"] = fmt.Sprintf("%.12s", git.Commit)
	}
	return keys
}

// asJSON returns a value as maps, lists and texts, with the names that its JSON has.
func asJSON(value any) (plain any) {
	data, _ := json.Marshal(value) // a spec was read from JSON
	decoder := json.NewDecoder(strings.NewReader(string(data)))
	decoder.UseNumber()
	_ = decoder.Decode(&plain)
	return plain
}

func flatten(keys map[string]string, prefix string, value any) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for name, inner := range value {
			flatten(keys, prefix+name+".", inner)
		}
	case []any:
		var words []string
		for _, item := range value {
			words = append(words, fmt.Sprint(item))
		}
		keys[strings.TrimSuffix(prefix, ".")] = strings.Join(words, " ")
	default:
		keys[strings.TrimSuffix(prefix, ".")] = fmt.Sprint(value)
	}
}
