package sim

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/record"
)

var (
	seeds = flag.Uint64("seeds", 300, "how many seeds to run")
	from  = flag.Uint64("from", 1, "the first of them")
	seed  = flag.Uint64("seed", 0, "run only this seed, and print its trace")
	files = flag.Bool("files", false, "with -seed, trace every change to a file too")
	// Two builds that write the same list behave alike, which is how to check a change that only moves code.
	fingerprints = flag.String("fingerprints", "", "write each seed's fingerprint to this file")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(800) // a world's heap is tiny, so the default would collect all the time
	os.Exit(m.Run())
}

// sweep runs seeds on every core.
func sweep(first, count uint64, each func(seed uint64, report Report)) {
	var next atomic.Uint64
	var mu sync.Mutex
	var wg sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		wg.Go(func() {
			for i := next.Add(1) - 1; i < count; i = next.Add(1) - 1 {
				report := Run(first+i, Options{})
				mu.Lock()
				each(first+i, report)
				mu.Unlock()
			}
		})
	}
	wg.Wait()
}

func TestSeeds(t *testing.T) {
	if *seed != 0 {
		if report := Run(*seed, Options{Trace: os.Stdout, Files: *files}); report.Violation != nil {
			t.Fatal(report.Violation)
		}
		return
	}
	ran, failed, steps, endings := 0, 0, 0, map[record.Phase]int{}
	count := *seeds
	if testing.Short() {
		count = min(count, 20) // a world has one thread, so more would show the race detector nothing new
	}
	lines := make([]string, count)
	sweep(*from, count, func(seed uint64, report Report) {
		lines[seed-*from] = fmt.Sprintf("%d %016x %d\n", seed, report.Fingerprint, report.Steps)
		ran, steps = ran+1, steps+report.Steps
		if report.Violation != nil {
			failed++
			t.Errorf("-seed %d: %v", seed, report.Violation)
		}
		for _, phase := range report.Endings {
			endings[phase]++
		}
		if ran%1000 == 0 {
			t.Logf("%d seeds so far, of which %d failed", ran, failed)
		}
	})
	t.Logf("%d seeds ran and %d passed, in %d steps; the runs ended %v", ran, ran-failed, steps, endings)
	if *fingerprints == "" {
		return
	}
	if err := os.WriteFile(*fingerprints, []byte(strings.Join(lines, "")), 0o644); err != nil {
		t.Error(err)
	}
}

// Each of these seeds has broken a rule. Any change in behaviour gives a seed another world, so the
// fault that it showed needs a test of its own as well.
func TestRareSeeds(t *testing.T) {
	for _, seed := range []uint64{2225, 7497, 10310, 11980, 12549, 13820, 20054, 20489, 24279, 25904, 33270, 34543, 39221} {
		if report := Run(seed, Options{}); report.Violation != nil {
			t.Errorf("-seed %d: %v", seed, report.Violation)
		}
	}
}

// Go walks every map in a new order each time, so this also finds code that depends on one.
func TestReplayIsExact(t *testing.T) {
	t.Parallel()
	seen := map[uint64]bool{}
	for seed := *from; seed < *from+max(*seeds/10, 1); seed++ {
		var first, second strings.Builder
		a, b, quiet := Run(seed, Options{Trace: &first}), Run(seed, Options{Trace: &second}), Run(seed, Options{})
		if first.String() != second.String() || !reflect.DeepEqual(a, b) || !reflect.DeepEqual(a, quiet) {
			t.Errorf("seed %d went %+v, then %+v, and untraced %+v\n%s", seed, a, b, quiet, cmp.Diff(first.String(), second.String()))
		}
		if seen[a.Fingerprint] {
			t.Errorf("seed %d has the fingerprint of an earlier one", seed)
		}
		seen[a.Fingerprint] = true
	}
}
