package tensorfile

import (
	"slices"
	"strings"
)

// BareName removes what DataParallel (module.) and torch.compile (_orig_mod.) put into a name. They
// stack, and a wrapped submodule puts them in the middle.
func BareName(name string) string {
	if !strings.Contains(name, "module.") && !strings.Contains(name, "_orig_mod.") {
		return name
	}
	parts := slices.DeleteFunc(strings.SplitAfter(name, "."), func(part string) bool { return part == "module." || part == "_orig_mod." })
	return strings.Join(parts, "")
}
