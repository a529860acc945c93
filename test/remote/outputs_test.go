package remote

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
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

func TestALinkInsideAnOutputIsFollowedOutOfItOnlyIfNamed(t *testing.T) {
	slow(t)
	r, scratch := rig.New(t), outside(t)
	r.Configure(rig.Quick + listed(r, 1, host(t, r, box.Options{})))
	r.Write("src/train.py", "mine")
	r.Write("out/run1/old", "")
	r.Write("src/lib/untouched.py", "")
	for link, target := range map[string]string{"out/src": "../src", "out/data": scratch, "out/latest": "run1"} {
		rig.Must(t, os.Symlink(target, r.Path(link)))
	}
	const spec = "{backend: ssh, retries: 0, sync: [out], outputs: [%s], command: 'printf theirs | tee %s'}"
	rig.Mentions(t, r.Wait(3, r.Submit(fmt.Sprintf(spec, "out", "out/src/train.py out/z"))).Reason, "out/src/train.py", "link")
	r.Wait(0, r.Submit(fmt.Sprintf(spec, "out, out/data", "out/data/new out/latest/new")))
	rig.Equal(t, "files", []string{"mine", "theirs", "theirs", "theirs"},
		[]string{r.Read("src/train.py"), r.Read("out/z"), r.Read(scratch + "/new"), r.Read("out/run1/new")})
}

func TestAHostKeepsWhatWasNotFetchedAndNoCopies(t *testing.T) {
	slow(t)
	r := rig.New(t)
	b := host(t, r, box.Options{})
	r.Configure(rig.Quick + listed(r, 1, b))
	r.Write("out/old", "copy")
	id := r.Submit(`{backend: ssh, retries: 0, sync: [out], groups: {
		first: {command: 'true'},
		second: {after: [first], outputs: [out, typo], command: 'printf only > "$(printf "out/caf\351")"; printf home > out/new'}}}`)
	r.Wait(0, id)
	rig.Mentions(t, r.Expect(0, "events", id).Stdout, "not fetched: out/caf", "nothing to fetch at typo")
	kept, _ := filepath.Glob(filepath.Join(b.Home(), ".fedsub/work/*/slot*/unfetched/*/out/*"))
	if len(kept) != 1 || r.Read(kept[0]) != "only" || r.Read("out/new") != "home" {
		t.Errorf("the host keeps %q", kept)
	}
}

func TestHostsThatShareTheirHomeFolderKeepApart(t *testing.T) {
	slow(t)
	r, gates := rig.New(t), outside(t)
	b := host(t, r, box.Options{})
	r.Configure(rig.Quick + strings.Replace(listed(r, 1, b), "slots: 1}", "name: one}, {ssh: "+b.Alias+", name: two}", 1))
	id := r.Submit(fmt.Sprintf(`{backend: ssh, count: 2, retries: 0, outputs: [out],
		command: 'mkdir -p out; pwd > out/$FEDSUB_RANK; printf x >> %[1]s/ran; until grep -q xx %[1]s/ran; do sleep 0.05; done'}`, gates))
	r.Wait(0, id)
	if first, second := r.Read("out/0"), r.Read("out/1"); first == "" || second == "" || first == second || r.Read(gates+"/ran") != "xx" {
		t.Errorf("after runs %q, they had worked in %q and %q", r.Read(gates+"/ran"), first, second)
	}
}

func TestALongLogComesHomeWhole(t *testing.T) {
	slow(t)
	r, gates := rig.New(t), outside(t)
	r.Configure(rig.Quick + listed(r, 1, host(t, r, box.Options{})))
	id := r.Submit(fmt.Sprintf("{backend: ssh, command: 'seq 9; %s; echo failed > /dev/stderr; seq 400000'}", until(gates+"/go")))
	r.Await(id, "the log's start", func(s *view.Status) bool {
		return len(s.Workers[0].Attempts) > 0 && r.Read(s.Workers[0].Attempts[0].Log) != ""
	})
	touch(t, gates+"/go")
	if log := r.Read(r.Wait(0, id).Workers[0].Attempts[0].Log); !strings.Contains(log, "8\n9\nfailed\n1\n") || !strings.HasSuffix(log, "\n400000\n") {
		t.Errorf("the log has %d bytes, and begins %.30q", len(log), log)
	}
}
