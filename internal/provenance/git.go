package provenance

import (
	"context"
	"os/exec"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/store"
)

// gitPatience bounds the wait for git, which can take minutes in a large tree on a slow filesystem.
const gitPatience = 5 * time.Second

// Git is the state of a project's repository at submit. Its field names are a promise.
type Git struct {
	Commit string `json:"commit"`
	// Dirty means that a tracked file differed from the commit. It is nil if git did not say in time.
	Dirty *bool `json:"dirty"`
}

// ReadGit returns a run's record of git, or nil.
func ReadGit(r *store.Run) *Git { return read[Git](r, gitFile) }

// askGit returns nil where there is no git, no repository or no commit.
func askGit(ctx context.Context, dir string) *Git {
	ctx, cancel := context.WithTimeout(ctx, gitPatience)
	defer cancel()
	commit, err := runGit(ctx, dir, "rev-parse", "--verify", "--quiet", "HEAD")
	if err != nil {
		return nil
	}
	git := &Git{Commit: commit}
	if changes, err := runGit(ctx, dir, "status", "--porcelain", "--untracked-files=no"); err == nil {
		git.Dirty = new(changes != "")
	}
	return git
}

func runGit(ctx context.Context, dir string, args ...string) (string, error) {
	// A lock on the index would fail the user's own git commands, and stay if git were killed.
	cmd := exec.CommandContext(ctx, "git", append([]string{"--no-optional-locks"}, args...)...)
	cmd.Dir, cmd.WaitDelay = dir, time.Second
	out, err := cmd.Output()
	return strings.TrimSpace(string(out)), err
}
