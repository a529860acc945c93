package slurm

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/slurm"
)

// FrozenMark names a variable that holds the run's id in a job that was sent the environment of
// submit. Whatever else its tasks find in theirs was then set on the node. Earlier builds send the
// environment of whoever ticks.
const FrozenMark = "FEDSUB_FROZEN"

// sending returns a client that reaches the same cluster, and gives its jobs a run's frozen environment.
func sending(client slurm.Client, run string, frozen []string) slurm.Client {
	own := client.Env
	if own == nil {
		own = os.Environ()
	}
	if client.Dir == "" {
		client.Dir = folderOfSbatch(own)
	}
	client.Env = append(slices.Clone(frozen), FrozenMark+"="+run)
	// Only the variables that say how to reach the cluster are left of these. A token may have been renewed.
	for _, entry := range slurm.CleanEnv(own) {
		if strings.HasPrefix(entry, "SLURM_") {
			client.Env = append(client.Env, entry)
		}
	}
	if client.Dir != "" && folderOfSbatch(frozen) == "" { // the job itself needs Slurm's commands
		client.Env = append(client.Env, "PATH="+strings.TrimPrefix(searchPath(frozen)+":"+client.Dir, ":"))
	}
	return client
}

// folderOfSbatch returns the first folder on the PATH of env that holds sbatch, or "".
func folderOfSbatch(env []string) string {
	for _, dir := range filepath.SplitList(searchPath(env)) {
		if _, err := exec.LookPath(filepath.Join(dir, "sbatch")); err == nil && filepath.IsAbs(dir) {
			return dir
		}
	}
	return ""
}

func searchPath(env []string) string {
	for _, entry := range slices.Backward(env) {
		if path, ok := strings.CutPrefix(entry, "PATH="); ok {
			return path
		}
	}
	return ""
}
