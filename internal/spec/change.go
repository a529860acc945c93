package spec

import (
	"fmt"
	"maps"
	"slices"
)

// Change is one key that a resume has changed. An empty value stands for a key that is not set.
type Change struct {
	Key  string `json:"key"`
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
}

// A variable may hold a secret, so a change shows these in place of its values.
const (
	oldValue = "its old value"
	newValue = "a new value"
)

func (c Change) String() string {
	switch {
	case c.To == "":
		return c.Key + " unset"
	case c.From == "" || c.From == oldValue:
		return fmt.Sprintf("%s to %s", c.Key, c.To)
	}
	return fmt.Sprintf("%s from %s to %s", c.Key, c.From, c.To)
}

// takeSettings gives each setting the value of its counterpart, and returns what that has changed.
func takeSettings(prefix string, settings, revised []setting) (changes []Change) {
	for i, before := range settings {
		after := revised[i]
		if before.equals(after) {
			continue
		}
		before.take(after)
		if before.key == "env" {
			changes = append(changes, variableChanges(prefix, before, after)...)
		} else {
			changes = append(changes, Change{prefix + before.key, before.text(), after.text()})
		}
	}
	return changes
}

func (s setting) text() string {
	if s.typed == nil {
		return ""
	}
	return fmt.Sprint(s.typed)
}

func variableChanges(prefix string, before, after setting) (changes []Change) {
	old, _ := before.typed.(map[string]string)
	revised, _ := after.typed.(map[string]string)
	names := slices.Concat(slices.Collect(maps.Keys(old)), slices.Collect(maps.Keys(revised)))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		from, wasSet := old[name]
		to, isSet := revised[name]
		change := Change{Key: prefix + "env." + name}
		if wasSet {
			change.From = oldValue
		}
		if isSet {
			change.To = newValue
		}
		if from != to || wasSet != isSet {
			changes = append(changes, change)
		}
	}
	return changes
}
