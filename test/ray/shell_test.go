package ray

import (
	"testing"

	"github.com/fedsub/fedsub/internal/testing/shelltest"
)

func TestAShellFromAHostThatSharesOnlyTheFiles(t *testing.T) {
	r := user(t)
	id := shelltest.Start(r, map[string]any{"resources": map[string]any{"gpus": 1}})
	shelltest.Worker{Rig: r, ID: id, Under: []string{"unshare", "--net"}}.Check(t)
	r.Wait(0, id)
}
