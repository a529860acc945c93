//go:build !amd64 || purego

package kernel

// Accelerated reports whether assembly is in use.
func Accelerated() bool { return false }

func addFast([]float64, DType, [][]byte, []float64, bool) int { return 0 }
func narrowFast([]byte, DType, []float64, float64) int        { return 0 }
func finitePrefix([]byte, uint64, uint64, uint64) int         { return 0 }
func squaresFast(*Squares, []float64) int                     { return 0 }
func differencesFast(*Squares, []float64, []float64) int      { return 0 }
func foldFast([]byte) (folded, rest []byte)                   { return nil, nil }
func sortFast([]float64, int, [][2]uint32) bool               { return false }
