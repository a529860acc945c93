package record

import (
	"reflect"
	"slices"
	"testing"
)

// fill gives every pointer, slice and map under v something to hold.
func fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case reflect.Map:
		value := reflect.New(v.Type().Elem()).Elem()
		fill(value)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.Zero(v.Type().Key()), value)
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() && field.Tag.Get("json") != "-" {
				fill(value)
			}
		}
	}
}

// shared lists the paths at which two filled values point to the same memory.
func shared(path string, a, b reflect.Value) (paths []string) {
	switch a.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		if a.Pointer() == b.Pointer() {
			return []string{path}
		}
	}
	switch a.Kind() {
	case reflect.Pointer:
		return shared(path, a.Elem(), b.Elem())
	case reflect.Slice:
		return shared(path, a.Index(0), b.Index(0))
	case reflect.Map:
		return shared(path, a.MapIndex(a.MapKeys()[0]), b.MapIndex(a.MapKeys()[0]))
	case reflect.Struct:
		for field, value := range a.Fields() {
			if field.IsExported() && field.Tag.Get("json") != "-" {
				paths = append(paths, shared(path+"."+field.Name, value, b.FieldByIndex(field.Index))...)
			}
		}
	}
	return paths
}

func TestACloneSharesOnlyWhatNeverChanges(t *testing.T) {
	var s *State
	fill(reflect.ValueOf(&s).Elem())
	clone := s.Clone()
	if !reflect.DeepEqual(s, clone) {
		t.Error("the clone differs")
	}
	want := []string{
		".Rounds.Models.Digest.Blocks", ".Rounds.Models.Digest.Files", ".Rounds.Models.OptimizerDigest", ".Rounds.Models.Metrics", ".Rounds.Models.Scores",
		".Rounds.Models.NaN", ".Rounds.Scores", ".Rounds.NaNScores", ".Outbox.Round",
	}
	if got := shared("", reflect.ValueOf(s), reflect.ValueOf(clone)); !slices.Equal(got, want) {
		t.Errorf("it shares %v; copy a new field in clone.go", got)
	}
}
