package spec

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

// numbered joins n copies of a text that has one %d, with commas.
func numbered(n int, format string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(items, ", ")
}

// Allocation stands in for time here, since it does not depend on the machine's load.
func TestLargeSpecsAreCheapToLoad(t *testing.T) {
	const mostMiB = 200
	manyGroups := "\ngroups: {" + numbered(256, "g%d: {}") + "}"
	stages := "g0: {sync: null}"
	for i := 1; i < 256; i++ {
		stages += fmt.Sprintf(", g%d: {after: g%d}", i, i-1)
	}
	for name, text := range map[string]string{
		"patterns with counted repeats":  "progress: [" + numbered(1000, "'(?P<a%d>x)"+strings.Repeat("[a-z]{1000}", 20)+"'") + "]",
		"an alias of a long host list":   "x-a: &a {slurm: {nodelist: 'n[1-131000]'}}\ngroups: {" + numbered(256, "g%d: *a") + "}",
		"inherited mounts":               "container: {image: x.sif, mounts: [" + numbered(1000, strings.Repeat("m", 900)+"%d") + "]}" + manyGroups,
		"inherited arguments":            "precheck: [" + numbered(10_000, "a%d") + "]" + manyGroups,
		"stages that sync their outputs": "sync: [" + numbered(1000, "z/f%d") + "]\noutputs: [" + numbered(999, "o%d") + ", z]\ngroups: {" + stages + "}",
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		one(t, t.TempDir(), "command: x\n"+text, Options{})
		runtime.ReadMemStats(&after)
		if mib := (after.TotalAlloc - before.TotalAlloc) >> 20; mib > mostMiB {
			t.Errorf("%s: loading allocated %d MiB, more than %d", name, mib, mostMiB)
		}
	}
}

func TestPatternsPastTheLimitAreLeftOut(t *testing.T) {
	const usual = `loss=(?P<loss>\S+)`
	huge := "(?P<a>x)" + strings.Repeat("[a-z]{1000}", 600)
	same(t, len(CompilePatterns(strings.Split(numbered(1000, `m%d=(?P<m>[\pL\d.]{1,8})`), ", "))), 1000)
	same(t, UsablePatterns([]string{usual, huge, usual}), 1)
	same(t, len(CompilePatterns([]string{usual, huge, usual})), 1)
}

func TestPathSetOverlaps(t *testing.T) {
	set := newPathSet([]string{"out/a/x", "out/a", "out/a-b/c", "z"})
	for path, want := range map[string]bool{
		"out": true, "out/a": true, "out/a/y": true, "out/a-b": true, "z/deep/er": true,
		"out/a-b/d": false, "out/ab": false, "ou": false, "zz": false, ".": false,
	} {
		if got := set.overlaps(path); got != want {
			t.Errorf("overlaps(%q) = %v", path, got)
		}
	}
}
