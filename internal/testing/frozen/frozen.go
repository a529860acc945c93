// Package frozen holds stored records to the JSON fields that they have in format 1. The folder
// format1 lists those, one file for each record, and its files never change.
package frozen

import (
	"cmp"
	"embed"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
)

//go:embed format1
var lists embed.FS

const (
	runRule = "Live runs keep agents of older builds, which drop unknown fields when they rewrite a cell. " +
		"So a field of format 1 is never removed, renamed or retyped, and a new one is used only by runs with a higher run format: " +
		"tag it `json:\"name,omitempty\" format:\"2\"`, and raise record.Run.NeededFormat for those runs."
	sharedRule = "Every build that uses a home rewrites this record, and drops the fields that it does not know. " +
		"So it never gains, loses or retypes a field: put new data in a new cell beside it."
	readMore = `See "What must not break" in docs/contributing.md.`
)

// InRun checks a record that belongs to one run. It may have more fields than in format 1, if each
// is tagged with a later format and is left out while it is empty.
func InRun[T any](t testing.TB, name string) {
	t.Helper()
	check(t, name, fields(reflect.TypeFor[T](), true), runRule)
}

// Shared checks a record that all of a home's runs share, and so all builds.
func Shared[T any](t testing.TB, name string) {
	t.Helper()
	check(t, name, fields(reflect.TypeFor[T](), false), sharedRule)
}

func check(t testing.TB, name string, got []string, rule string) {
	t.Helper()
	list, err := lists.ReadFile("format1/" + name + ".txt")
	if err != nil {
		t.Fatal(err)
	}
	want := strings.Split(strings.TrimSpace(string(list)), "\n")
	if changes := differences(want, got); len(changes) > 0 {
		t.Errorf("the stored record %q differs from format 1:\n%s\n%s %s", name, strings.Join(changes, "\n"), rule, readMore)
	}
}

func differences(want, got []string) (changes []string) {
	for _, field := range want {
		if !slices.Contains(got, field) {
			changes = append(changes, "  lost:   "+field)
		}
	}
	for _, field := range got {
		if !slices.Contains(want, field) {
			changes = append(changes, "  gained: "+field)
		}
	}
	return changes
}

// fields lists the path and the JSON type of every value in a record, as in ".jobs[].id string".
func fields(record reflect.Type, skipLaterFormats bool) []string {
	w := walker{skipLaterFormats: skipLaterFormats}
	w.value("", record)
	slices.Sort(w.found)
	return w.found
}

type walker struct {
	skipLaterFormats bool
	found            []string
}

func (w *walker) add(path, jsonType string) {
	w.found = append(w.found, fmt.Sprint(cmp.Or(path, "."), " ", jsonType))
}

func (w *walker) value(path string, t reflect.Type) {
	pointer := reflect.PointerTo(t)
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		w.value(path, t.Elem())
	case pointer.Implements(reflect.TypeFor[json.Marshaler]()), pointer.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		w.add(path, "encoded by "+t.Name())
	case kind == reflect.Struct:
		for field := range t.Fields() {
			w.field(path, field)
		}
	case kind == reflect.Slice, kind == reflect.Array:
		w.value(path+"[]", t.Elem())
	case kind == reflect.Map:
		w.value(path+".*", t.Elem())
	default:
		w.add(path, kind.String())
	}
}

// field follows the rules of encoding/json.
func (w *walker) field(path string, field reflect.StructField) {
	name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
	absentFromFormat1 := field.Tag.Get("format") != "" && omittedWhenEmpty(field.Type, options)
	switch {
	case name == "-", !field.IsExported() && !field.Anonymous:
	case w.skipLaterFormats && absentFromFormat1:
	case field.Anonymous && name == "":
		w.value(path, field.Type)
	default:
		w.value(path+"."+cmp.Or(name, field.Name), field.Type)
	}
}

func omittedWhenEmpty(t reflect.Type, options string) bool {
	return strings.Contains(options, "omitzero") || strings.Contains(options, "omitempty") && t.Kind() != reflect.Struct
}
