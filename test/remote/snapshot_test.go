package remote

import (
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

func TestAHostIsSentTheCodeSnapshot(t *testing.T) {
	slow(t)
	r := rig.New(t)
	r.Configure(rig.Quick + listed(r, 1, host(t, r, box.Options{})))
	r.Write(".gitignore", "data")
	r.Write("data", "old\n")
	r.Write("sub/train.sh", "test -s ../middle || exit 1; echo old code >../out; cat ../data ../middle >>../out")
	// Another run holds the host's one slot until the edits are made.
	holder := r.Submit("{backend: ssh, command: sleep 600}")
	id := r.Submit(`{backend: ssh, snapshot: true, retries: 0, groups: {
		first: {command: 'echo first >middle', outputs: middle},
		second: {after: first, workdir: sub, command: sh train.sh, sync: [sub, data, middle], outputs: out}}}`)
	r.Write("sub/train.sh", "echo new code >../out")
	r.Write("data", "new data\n")
	r.Expect(0, "cancel", holder)
	s := r.Wait(0, id)
	rig.Equal(t, "the output", "old code\nnew data\nfirst\n", r.Read("out"))
	if s.Code.Changed == nil || strings.Join(s.Code.Changed.Files, " ") != "data" {
		t.Errorf("only the linked file changed, but status has %+v", s.Code.Changed)
	}
}
