package runner

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// MethodCounters returns Counters.
const MethodCounters = "counters"

// Counters are the bytes that have come in and gone out over a machine's network. They are zero where it does not say.
type Counters struct {
	In  int64 `json:"in"`
	Out int64 `json:"out"`
}

func readCounters(context.Context, struct{}) (Counters, error) {
	const interfaces = "/sys/class/net"
	var counters Counters
	entries, _ := os.ReadDir(interfaces)
	for _, entry := range entries {
		if entry.Name() != "lo" {
			counters.In += readCounter(filepath.Join(interfaces, entry.Name(), "statistics", "rx_bytes"))
			counters.Out += readCounter(filepath.Join(interfaces, entry.Name(), "statistics", "tx_bytes"))
		}
	}
	return counters, nil
}

func readCounter(file string) int64 {
	text, _ := os.ReadFile(file)
	count, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return count
}
