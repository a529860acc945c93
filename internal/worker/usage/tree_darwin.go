package usage

import (
	"os"
	"syscall"
	"time"
)

// canSample is false without /proc. The figures then come from commands that have ended.
const canSample = false

type tree struct{}

func newTree(string) *tree { return &tree{} }

func (*tree) sample([]int, int64) (time.Duration, int64) { return 0, 0 }

func (*tree) stepsCPU() time.Duration { return 0 }

// peakOfEnded returns the peak of the largest process that a command was or waited for, in bytes.
func peakOfEnded(state *os.ProcessState) int64 { return state.SysUsage().(*syscall.Rusage).Maxrss }
