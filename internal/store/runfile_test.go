package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"unsafe"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/sys"
)

// runWithEnv returns an unrecorded run in a new home, whose groups inherit a variable of that size.
func runWithEnv(t *testing.T, groups, valueBytes int) *Run {
	t.Helper()
	home, err := Create(sys.Real(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	text := `{command: "\n  \"groups\": [", burst: {budget: 1}, env: {V: ` + strings.Repeat("x", valueBytes) + "}, groups: {"
	for i := range groups {
		text += fmt.Sprintf("g%d: {count: 2},", i)
	}
	specs, err := spec.Parse("job.yaml", []byte(text+"}}"), "/", spec.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return &Run{Home: home, Run: record.Run{ID: "job-1", Spec: specs[0], Build: "b", Config: spec.DefaultConfig()}}
}

func addWithEnv(t *testing.T, groups, valueBytes int) (*Run, []byte) {
	t.Helper()
	r := runWithEnv(t, groups, valueBytes)
	if err := r.Home.Add(r, nil, func(*record.State) error { return nil }); err != nil {
		t.Fatal(err)
	}
	data, err := os.ReadFile(r.Path("run.json"))
	if err != nil {
		t.Fatal(err)
	}
	return r, data
}

func TestRunFileIsPlainJSONAtAnySize(t *testing.T) {
	for _, valueBytes := range []int{1, smallRunFile} {
		r, data := addWithEnv(t, 3, valueBytes)
		if want, _ := json.MarshalIndent(r, "", " "); !bytes.Equal(data, want) {
			t.Errorf("with a value of %d bytes, run.json differs from what MarshalIndent writes", valueBytes)
		}
		read, err := r.Home.Run(r.ID)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(r.Run, read.Run); diff != "" {
			t.Errorf("(-written +read)\n%.1000s", diff)
		}
	}
}

func TestGroupsOfALargeRunShareTheirTexts(t *testing.T) {
	r, _ := addWithEnv(t, 3, smallRunFile)
	copies := map[*byte]bool{}
	for range 2 {
		read, err := r.Home.Run(r.ID)
		if err != nil {
			t.Fatal(err)
		}
		for _, g := range read.Spec.Groups {
			copies[unsafe.StringData(g.Env["V"])] = true
		}
	}
	if len(copies) != 1 {
		t.Errorf("memory holds the value %d times", len(copies))
	}
}

func TestFaultsOfALargeRunFile(t *testing.T) {
	r, data := addWithEnv(t, 3, smallRunFile)
	good := string(data)
	for name, c := range map[string]struct {
		text string
		want error
	}{
		"cut in a group":   {good[:len(good)/2], ErrDamaged},
		"cut at the end":   {good[:len(good)-1], ErrDamaged},
		"more after it":    {good + "{}", ErrDamaged},
		"a wrong type":     {strings.Replace(good, `"count": 2`, `"count": "2"`, 1), ErrDamaged},
		"a newer format":   {strings.NewReplacer(fmt.Sprint(`"format": `, r.Format), `"format": 99`, `"count": 2`, `"count": []`).Replace(good), ErrNewer},
		"an unknown field": {strings.Replace(good, `"id"`, `"later": [1], "id"`, 1), nil},
	} {
		if err := os.WriteFile(r.Path("run.json"), []byte(c.text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := r.Home.Run(r.ID); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}
