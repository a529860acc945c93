package transport

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// peakMiB returns this process's peak resident memory.
func peakMiB() (mib float64) {
	status, _ := os.ReadFile("/proc/self/status")
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(peak, &mib)
	return mib / 1024
}

// BenchmarkModel moves 1 GiB each way, in turn with scp to the same server, and reports the speed as
// a multiple of scp's. Both are timed from before the login. Only fedsub verifies the copy and makes
// a pull durable. Run it alone, so that the peak memory is its own:
//
//	go test ./internal/remote/transport -run '^$' -bench Model -benchtime 3x
func BenchmarkModel(b *testing.B) {
	const size = 1 << 30
	testenv.Need(b, "scp")
	host, dir := box.Start(b, box.Options{}), b.TempDir()
	model, back, there := filepath.Join(dir, "model"), filepath.Join(dir, "back"), filepath.Join(host.Home(), "files", "model")
	f, err := os.Create(model)
	must(b, err)
	for i, block := 0, noise(1<<20); i < size>>20; i++ {
		_, err := f.Write(fmt.Appendf(block[:0], "%d", i)[:len(block)])
		must(b, err)
	}
	must(b, f.Close())
	dial(b, boxTarget(host)).Close() // installs the far end

	var farMiB float64
	ours := func(move func(*Conn) error) func() error {
		return func() error {
			c := dial(b, boxTarget(host))
			defer c.Close()
			var mib float64
			err := errors.Join(move(c), c.Call(b.Context(), "memory", nil, &mib))
			farMiB = max(farMiB, mib)
			return err
		}
	}
	scp := func(from, to string) func() error { return exec.Command("scp", "-q", "-F", host.Config, from, to).Run }
	timed := func(target string, move func() error) float64 {
		must(b, os.RemoveAll(target))
		must(b, exec.Command("sync").Run())
		start := time.Now()
		must(b, move())
		return time.Since(start).Seconds()
	}
	var scpPush, push, scpPull, pull float64
	for b.Loop() {
		scpPush += timed(there, scp(model, host.Alias+":files/model"))
		push += timed(there, ours(func(c *Conn) error { return c.Push(b.Context(), model, "model", nil) }))
		scpPull += timed(back, scp(host.Alias+":files/model", back))
		pull += timed(back, ours(func(c *Conn) error { return c.Pull(b.Context(), "model", back, size, nil) }))
	}
	for unit, value := range map[string]float64{
		"push/scp": scpPush / push, "pull/scp": scpPull / pull, "near-MiB": peakMiB(), "far-MiB": farMiB,
		"push-MiB/s": float64(b.N) * 1024 / push, "pull-MiB/s": float64(b.N) * 1024 / pull, "ns/op": 0,
	} {
		b.ReportMetric(value, unit)
	}
}
