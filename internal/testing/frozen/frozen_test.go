package frozen

import (
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestFieldsAreListedAsJSONHasThem(t *testing.T) {
	type Inner struct {
		ID string `json:"id"`
	}
	type record struct {
		Inner
		Untagged int
		Skipped  string            `json:"-"`
		At       time.Time         `json:"at,omitzero"`
		Jobs     []*Inner          `json:"jobs"`
		ByName   map[string][]bool `json:"by_name"`
		Later    *Inner            `json:"later,omitempty" format:"2"`
		// These two would be written in a run of format 1.
		Always string `json:"always" format:"2"`
		Struct Inner  `json:"struct,omitempty" format:"2"`
	}
	inRun := fields(reflect.TypeFor[record](), true)
	want := []string{
		".Untagged int", ".always string", ".at encoded by Time", ".by_name.*[] bool", ".id string", ".jobs[].id string", ".struct.id string",
	}
	if diff := cmp.Diff(want, inRun); diff != "" {
		t.Errorf("in a run (-want +got):\n%s", diff)
	}
	shared := fields(reflect.TypeFor[record](), false)
	if diff := cmp.Diff([]string{"  gained: .later.id string"}, differences(inRun, shared)); diff != "" {
		t.Errorf("a shared record has no later formats (-want +got):\n%s", diff)
	}
	if diff := cmp.Diff([]string{"  lost:   .later.id string"}, differences(shared, inRun)); diff != "" {
		t.Errorf("a field that is gone (-want +got):\n%s", diff)
	}
}
