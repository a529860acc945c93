package remote

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

func TestAChildInASessionOfItsOwnEndsWithItsCommandOnAHost(t *testing.T) {
	slow(t)
	r, gates := rig.New(t), outside(t)
	r.Configure(rig.Quick + listed(r, 1, host(t, r, box.Options{})))
	// The child holds a lock for as long as it lives, and has no variable to be known by.
	r.Wait(0, r.Submit(fmt.Sprintf(`{backend: ssh,
		command: 'exec 9> %s/lock; flock 9; setsid env -i sh -c "touch started; exec sleep 600" & until [ -e started ]; do sleep 0.05; done'}`, gates)))
	if err := exec.Command("flock", "-n", gates+"/lock", "true").Run(); err != nil {
		t.Error("the child has outlived its command")
	}
}
