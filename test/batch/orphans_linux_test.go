package batch

import (
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
)

func TestAChildInASessionOfItsOwnEndsWithItsCommand(t *testing.T) {
	r := rig.Local(t)
	r.Wait(0, r.Submit(`command: setsid env -i sh -c 'echo -n $$ >pid; touch started; exec sleep 600' & ./gate started`))
	if r.Exists("/proc/" + r.Read("pid")) {
		t.Error("the child has outlived its command")
	}
}
