package remote

import (
	"fmt"
	"testing"

	"github.com/fedsub/fedsub/internal/testenv"
	"github.com/fedsub/fedsub/internal/testenv/box"
	"github.com/fedsub/fedsub/internal/testenv/rig"
)

func TestSyncedCopiesDoNotReplaceNewerResults(t *testing.T) {
	slow(t)
	r, gates := rig.New(t), outside(t)
	r.Configure(rig.Quick + listed(r, 1, host(t, r, box.Options{})))
	r.Write("results/home", "half")
	r.Write("results/both", "old")
	id := r.Submit(fmt.Sprintf(`{backend: ssh, sync: [.], outputs: [results],
		command: 'echo ran > %s/ran; %s; printf new | tee results/both results/away'}`, gates, until(gates+"/go")))
	testenv.Await(t, "the command to start", func() bool { return r.Read(gates+"/ran") != "" })
	r.Write("results/home", "whole")
	touch(t, gates+"/go")
	r.Wait(0, id)
	if got := fmt.Sprint([]string{r.Read("results/home"), r.Read("results/both"), r.Read("results/away")}); got != "[whole new new]" {
		t.Errorf("results: %s", got)
	}
}
