package spec

import (
	"os"
	"path/filepath"
	"testing"
)

func TestUnsynced(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"a.py", "b.py"} {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for sync, want := range map[string][]string{"[]": {"a.py", "b.py"}, "[a.py]": {"b.py"}, "[.]": nil} {
		runs, err := Parse("job.yaml", []byte("command: python a.py && ./b.py /opt/a.py absent.py\nsync: "+sync), dir, Options{})
		if err != nil {
			t.Fatal(err)
		}
		same(t, runs[0].Unsynced(), want)
	}
	for text, want := range map[string][]string{
		"federate: {rounds: 1, evaluate: python b.py}\nburst: {to: hosts}": {"a.py"},
		"federate: {rounds: 1, evaluate: python b.py}\nbackend: ssh":       {"a.py", "b.py"},
		"groups: {a: , b: {command: ./b.py, gang: g}}\nburst: {to: hosts}": {"a.py"},
	} {
		run := one(t, dir, "command: python a.py\n"+text, Options{})
		same(t, run.Unsynced(), want)
	}
}

func TestSyncMayNameAnEarlierStagesOutputs(t *testing.T) {
	const stages = "command: x\ngroups: {a: {outputs: [data/train]}, b: {after: [a]}, c: "
	for last, accepted := range map[string]bool{
		"{after: [b], sync: [data]}":           true,
		"{after: [a], sync: [data/train/0.x]}": true,
		"{after: [a], sync: [data/training]}":  false,
		"{sync: [data]}":                       false,
	} {
		if _, err := Parse("job.yaml", []byte(stages+last+"}"), t.TempDir(), Options{}); (err == nil) != accepted {
			t.Errorf("%s: %v", last, err)
		}
	}
}
