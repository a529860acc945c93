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
	for name, text := range map[string]string{
		"patterns with counted repeats": "progress: [" + numbered(1000, "'(?P<a%d>x)"+strings.Repeat("[a-z]{1000}", 20)+"'") + "]",
		"an alias of a long host list":  "x-a: &a {slurm: {nodelist: 'n[1-131000]'}}\ngroups: {" + numbered(256, "g%d: *a") + "}",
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
