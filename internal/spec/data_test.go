package spec

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestItemsOfSyncWithKeys(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "file"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	parse := func(items string) ([]Spec, error) {
		return Parse("job.yaml", []byte("command: x\noutputs: [out]\nsync: ["+strings.ReplaceAll(items, "@", outside)+"]"), dir, Options{})
	}
	specs, err := parse(`file, {from: @, to: data/, shard: "p-{client:03}.*", variable: DATA}, {from: file}`)
	if err != nil {
		t.Fatal(err)
	}
	g := specs[0].Groups[0]
	want := []Data{{From: outside, To: "data", Shard: "p-{client:03}.*", Variable: "DATA"}, {From: filepath.Join(dir, "file"), To: "file"}}
	if diff := cmp.Diff(want, g.Data); diff != "" || len(g.Sync) != 1 || g.Data[0].ShardOf(7) != "p-007.*" {
		t.Errorf("sync is %q, and data (-want +got):\n%s", g.Sync, diff)
	}
	for items, want := range map[string]string{
		`@`:                                       "or write {from: PATH, to: NAME}",
		`{to: data}`:                              "name the data",
		`{from: @}`:                               `"to: data"`,
		`{from: @, to: ../data}`:                  `"to: data"`,
		`{from: @, to: /data}`:                    `"to: data"`,
		`{from: @/missing, to: data}`:             "no such file",
		`{form: @, to: data}`:                     "from",
		`{from: @, to: out/data}`:                 "overlaps with outputs",
		`{from: @, to: a}, {from: @, to: a}`:      "two items",
		`{from: file, shard: "{client}"}`:         "is a file",
		`{from: @, to: a, shard: part}`:           "want {client}",
		`{from: @, to: a, shard: "p{client}*"}`:   "other clients' shards",
		`{from: @, to: a, shard: "*{client}.x"}`:  "other clients' shards",
		`{from: @, to: a, shard: "../{client}"}`:  "a glob inside",
		`{from: @, to: a, variable: FEDSUB_RANK}`: "FEDSUB_",
	} {
		if _, err := parse(items); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", items, err, want)
		}
	}
}
