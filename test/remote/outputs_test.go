package remote

import (
	"fmt"
	"os"
	"strings"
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

func TestOutputsFollowTheUsersOwnLinks(t *testing.T) {
	slow(t)
	r, scratch := rig.New(t), outside(t)
	r.Configure(rig.Quick + listed(r, 1, host(t, r, box.Options{})))
	for _, name := range []string{"results", "models"} {
		if err := os.Symlink(scratch, r.Path(name)); err != nil {
			t.Fatal(err)
		}
	}
	r.Wait(0, r.Submit(`{backend: ssh, retries: 0, outputs: [results, models/best/b, c, absent],
		command: 'mkdir -p results models/best; printf 1 > results/a; printf 2 > models/best/b; printf 3 > c'}`))
	if got := r.Read(scratch+"/a") + r.Read(scratch+"/best/b") + r.Read("c"); got != "123" {
		t.Errorf("fetched %q", got)
	}
}

func TestWorkersThatLeaveTheSameOutputDoNotSpoilEachOthers(t *testing.T) {
	slow(t)
	r, gates := rig.New(t), outside(t)
	r.Configure(rig.Quick + listed(r, 3, host(t, r, box.Options{})))
	id := r.Submit(fmt.Sprintf(`{backend: ssh, count: 3, retries: 0, outputs: [last],
		command: 'head -c 30000000 /dev/zero | tr "\0" $FEDSUB_RANK > last; printf x >> %s/ready; %s'}`, gates, until(gates+"/go")))
	testenv.Await(t, "all to be ready", func() bool { return r.Read(gates+"/ready") == "xxx" })
	touch(t, gates+"/go")
	r.Wait(0, id)
	if last := r.Read("last"); len(last) != 30000000 || strings.Trim(last, last[:1]) != "" {
		t.Errorf("the %d bytes are not one worker's", len(last))
	}
}

func TestALeavingFerryLeavesTheNextWorkersOutputsAlone(t *testing.T) {
	slow(t)
	const count = 6
	r, gates := rig.New(t), outside(t)
	r.Configure(rig.Quick + listed(r, 1, host(t, r, box.Options{})))
	id := r.Submit(fmt.Sprintf(`{backend: ssh, count: %d, retries: 0, outputs: [out],
		command: 'mkdir out; printf x > out/$FEDSUB_RANK; printf $FEDSUB_RANK >> %s/ran; %s'}`, count, gates, until(gates+"/$FEDSUB_RANK")))
	for n := range count {
		testenv.Await(t, "a worker to have the slot, and the ferry before to leave", func() bool {
			return len(r.Read(gates+"/ran")) > n && len(processes(r, "ferry")) == 1
		})
		touch(t, gates+"/"+r.Read(gates + "/ran")[n:])
	}
	r.Wait(0, id)
	if entries, _ := os.ReadDir(r.Path("out")); len(entries) != count {
		t.Errorf("of %d workers' outputs, these came home: %v", count, entries)
	}
}
