package ray

import (
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/backend/ray/jobsapi"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// Environment returns what a command on a Ray node starts from. Later entries win.
//
// As under Slurm, the variables of submit apply. But a node is often a container whose image sets
// up its Python and its GPUs, so the node's variables lie under them, and its search paths follow theirs.
func Environment(node, submitted []string) []string {
	env := slices.Concat(node, slices.DeleteFunc(slices.Clone(submitted), describesNode))
	for _, name := range []string{"PATH", "LD_LIBRARY_PATH"} {
		first, second := executor.Getenv(submitted, name), executor.Getenv(node, name)
		if first != "" && second != "" && first != second {
			env = append(env, name+"="+first+":"+second)
		}
	}
	// Without the variable, a worker that was given no GPU would see them all.
	return append(env, "CUDA_VISIBLE_DEVICES="+executor.Getenv(node, "CUDA_VISIBLE_DEVICES"))
}

// WithoutToken drops Ray's token from an environment that is about to be stored.
func WithoutToken(env []string) []string {
	return slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, jobsapi.TokenVariable+"=") })
}

// describesNode picks out the variables whose value at submit would be wrong where the job runs.
func describesNode(entry string) bool {
	name, _, _ := strings.Cut(entry, "=")
	return strings.HasSuffix(name, "_VISIBLE_DEVICES") || slices.Contains([]string{"RAY_ADDRESS", "HOSTNAME", "TMPDIR"}, name)
}
