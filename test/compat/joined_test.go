package compat

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

func TestAMachineThatJoinsWithTheOldProgramWorksWithoutShellsOrUsage(t *testing.T) {
	t.Parallel()
	box.Need(t)
	r, g := rig.New(t), newGate(t)
	env := (&exec.Cmd{Env: r.Env}).Environ()
	login := box.Start(t, box.Options{Env: slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, "HOME=") })})
	machine := box.Start(t, box.Options{Hide: []string{r.Root}, Env: []string{"PATH=" + rig.Bin(t) + ":/usr/bin:/bin"}})
	join := machine.Command(fmt.Sprintf("exec %s join %s --slots 2 --ssh-option=-F%s", oldProgram(t), login.Alias, login.Config))
	rig.Must(t, join.Start())
	t.Cleanup(func() {
		_ = join.Process.Kill()
		_ = join.Wait()
	})

	id := r.Submit(g.spec("backend: ssh"))
	g.await("0.1", "1.1")
	if refusal := r.Expect(1, "shell", id).Stderr; !strings.Contains(refusal, "too old to open shells; upgrade it there") {
		t.Errorf("a shell on an old machine: %s", refusal)
	}
	finish(t, r, g, id, undisturbed, undisturbed)
	rig.Equal(t, "it was measured", false, r.Status(id).Workers[0].Usage != nil)
}
