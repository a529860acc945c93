// Package offer is machines for rent, in terms that hold for any provider. It is pure.
package offer

import (
	"time"

	"github.com/fedsub/fedsub/internal/spec"
)

// ImageGB is what a rental is assumed to download before it starts. No provider says.
const ImageGB = 10

// Query says which machines will do, and what the run will ask of one. A zero field asks for nothing.
type Query struct {
	GPUs           int // exactly this many
	GPU            spec.BurstGPU
	CPUs           float64
	MemoryGB       float64
	MinReliability float64 // 0 to 1
	MaxPrice       float64 // dollars an hour, for GPUs and disk
	Interruptible  bool
	// Fit is what the image asks of the GPUs, beyond GPU.
	Fit                    Fit
	MinDownMbps, MinUpMbps float64
	// MinDuration is how long the machine must be on offer.
	MinDuration time.Duration
	// DirectPort asks for SSH without the provider's proxy.
	DirectPort bool
	Countries  []string
	Datacenter bool
	// Limit is how many of the cheapest offers to fetch.
	Limit int
	// Avoid lists machines that have failed lately.
	Avoid []int64
	Usage Usage
}

// Usage is what one worker asks of a machine. Offers are ranked by what that would cost.
type Usage struct {
	DiskGB float64
	// DownGBPerHour goes to the machine, and UpGBPerHour comes from it.
	DownGBPerHour, UpGBPerHour float64
	// SetupGB goes to the machine once, and is spread over Hours. Zero hours count as one.
	SetupGB, Hours float64
}

// Offer is a share of a machine that can be rented.
type Offer struct {
	ID      int64
	Machine int64
	// Model is its GPUs in words, such as "1 x RTX 4090".
	Model string
	// Rate is dollars an hour for GPUs and disk. Bid is what to bid for an interruptible one.
	Rate, Bid float64
	// DownCost and UpCost are dollars for a gigabyte to and from the machine.
	DownCost, UpCost float64
}
