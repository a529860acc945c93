package app

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/store"
)

// settleOutputs gives each run its own federate.output, and refuses now what could not be written in the end.
func settleOutputs(runs []*store.Run) error {
	taken := map[string]bool{}
	for _, r := range runs {
		if r.Spec.Federate == nil || r.Spec.Federate.Output == "" {
			continue
		}
		path := r.Spec.OutputOf(r.ID)
		switch {
		case taken[path]:
			return fmt.Errorf("federate.output: several runs of the sweep would write %s; put {run} or the swept variables in it, as in out/{LR}", path)
		case round.Occupied(path):
			return fmt.Errorf("federate.output: %s exists already; move it away, or name another path, such as one with {run} in it", path)
		}
		if err := checkWritable(filepath.Dir(path)); err != nil {
			return fmt.Errorf("federate.output: %w", err)
		}
		taken[path] = true
		r.Spec.Federate = new(*r.Spec.Federate)
		r.Spec.Federate.Output = path
	}
	return nil
}

// checkWritable looks at the nearest folder that exists.
func checkWritable(folder string) error {
	for absent(folder) && folder != filepath.Dir(folder) {
		folder = filepath.Dir(folder)
	}
	if info, err := os.Stat(folder); err != nil || !info.IsDir() || unix.Access(folder, unix.W_OK) != nil {
		return fmt.Errorf("%s is not a folder that you can write to; name another path", folder)
	}
	return nil
}
