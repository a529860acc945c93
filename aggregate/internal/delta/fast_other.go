//go:build !amd64 || purego

package delta

func splitFast(_, _, _ []byte, _ int) int           { return 0 }
func joinFast(_, _, _ []byte, _ int) int            { return 0 }
func subtractFast(_ []byte, _, _ Values) int        { return 0 }
func addFast(_, _ Values, _ []byte) int             { return 0 }
func peakFast([]byte) (bits uint32, done bool)      { return 0, false }
func roundFast(_, _ []byte, _ float32, _ int) bool  { return false }
func expandFast(_, _ []byte, _ float32, _ int) bool { return false }
