package remote

import (
	"os"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func TestSyncLeavesKeysAndStateAtHome(t *testing.T) {
	slow(t)
	r := rig.New(t)
	market(t, r, vasttest.Config{})
	// The project is the user's home folder, and has a link to the state.
	r.Env = append(r.Env, "HOME="+r.Dir)
	for _, name := range []string{".config/vastai/vast_api_key", ".vast_api_key", ".ssh/id_ed25519", ".config/other"} {
		r.Write(name, "text")
	}
	if err := os.Symlink(r.Home, r.Path("state")); err != nil {
		t.Fatal(err)
	}
	status := r.Wait(0, r.Submit("{backend: vast, retries: 0, command: 'find . -type f ! -name \"*.yaml\" ! -name .fedsub-*', sync: [.], burst: {budget: 1}}"))
	if got := r.Read(status.Workers[0].Attempts[0].Log); got != "./.config/other\n" {
		t.Errorf("the rental has:\n%s", got)
	}
}

func TestSyncThroughALinkToItsOwnFolderIsPaidForOnce(t *testing.T) {
	slow(t)
	r := rig.New(t)
	market(t, r, vasttest.Config{Offers: []vasttest.Offer{{Price: 0.01, DownPrice: 1}}})
	r.Write("data/big", strings.Repeat("x", 10_000_000))
	if err := os.Symlink(".", r.Path("data/latest")); err != nil {
		t.Fatal(err)
	}
	// The image is taken to cost $10, the file costs a cent, and fedsub itself a few more.
	if cost := r.Wait(0, r.Submit("{backend: vast, command: 'true', sync: [data], burst: {budget: 20}}")).Cost; cost > 10.2 {
		t.Errorf("fedsub counts $%v", cost)
	}
}

func TestAFailureNamesTheFileThatWasNotSynced(t *testing.T) {
	slow(t)
	r := rig.New(t)
	market(t, r, vasttest.Config{})
	r.Write("train.sh", "cat data/x.csv")
	r.Write("data/x.csv", "")
	r.Write("gpu-ok", "#!/bin/sh")
	const spec = "{backend: vast, retries: 0, command: sh train.sh, burst: {budget: 1}, "
	for rest, want := range map[string]string{
		"federate: {rounds: 1}}": "add train.sh to `sync`",
		"sync: [train.sh]}":      "add data/x.csv to `sync`",
	} {
		if reason := r.Wait(3, r.Submit(spec+rest)).Reason; !strings.Contains(reason, want) {
			t.Errorf("%s: %q lacks %q", rest, reason, want)
		}
	}
	id := r.Submit(spec + "precheck: ./gpu-ok}")
	r.Await(id, "advice on the precheck", func(s *view.Status) bool {
		attempts := s.Workers[0].Attempts
		return len(attempts) > 0 && strings.Contains(attempts[0].Reason, "add gpu-ok to `sync`")
	})
	r.Expect(0, "cancel", id)
	r.Wait(4, id)
}
