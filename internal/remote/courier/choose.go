package courier

import "github.com/fedsub/fedsub/internal/remote/runner"

// Wanted is the model that a task needs.
type Wanted struct {
	Sum string
	// Exact means that a quantized copy will not do.
	Exact bool
	Epoch int
}

// Kept is the near end's copy of what a machine was last given. Without one, Sum is empty.
type Kept struct {
	Sum   string
	Epoch int
	// path is set if there is a copy, even while its Sum has not been worked out.
	path string
}

// Way is what to send.
type Way int

// The ways to give a machine a model.
const (
	// Nothing is sent if the machine has the model. Its command may be running on it.
	Nothing Way = iota
	// Difference is quantized unless the model must be exact.
	Difference
	// FullCopy is always exact.
	FullCopy
)

// Choose decides by what the machine says that it holds now, so it assumes nothing of earlier tasks.
func Choose(wanted Wanted, held runner.HeldModel, kept Kept) Way {
	isExact := held.Sum == wanted.Sum
	isCloseEnough := held.StandsFor == wanted.Sum && !wanted.Exact
	sharesBase := kept.Sum != "" && kept.Sum == held.Sum
	// A fall back may undo many rounds at once, and a quantized step of that size would be coarse.
	fellBack := kept.Epoch != wanted.Epoch
	switch {
	case isExact || isCloseEnough:
		return Nothing
	case sharesBase && !fellBack:
		return Difference
	}
	return FullCopy
}
