package doctor

import (
	"errors"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestMounts(t *testing.T) {
	const table = `/dev/sda1 / ext4 rw 0 0
auto /home autofs rw 0 0
s:/home /home nfs4 rw,local_lock=none 0 0
s:/x /home/old\040disk nfs rw,local_lock=flock 0 0
m:/l /scratch lustre rw,flock 0 0
m:/l /scratch2 lustre rw,localflock 0 0
g /project gpfs rw 0 0
b /fast beegfs rw 0 0
`
	for dir, want := range map[string]struct {
		local bool
		locks string
	}{
		"/homework": {true, "does not show"}, "/home": {false, "flock excludes"}, "/home/old disk/me": {false, "does not exclude"},
		"/scratch/me": {false, "flock excludes"}, "/scratch2/me": {false, "does not exclude"},
		"/project/me": {false, "does not exclude"}, "/fast/me": {false, "does not show"},
	} {
		m := findMount(table, dir)
		if f := m.judgeLocks(); m.local() != want.local || !strings.Contains(f.Detail, want.locks) {
			t.Errorf("%s: %+v: %s", dir, m, f.Detail)
		}
	}
}

func TestSpace(t *testing.T) {
	for free, want := range map[int64]Level{0: Broken, 1 << 30: Warning, 1 << 40: OK} {
		if f := judgeSpace(free, "/"); f.Level != want || (f.Fix == "") != (want == OK) {
			t.Errorf("%d bytes: %+v", free, f)
		}
	}
}

func TestDynamicBinary(t *testing.T) {
	testenv.Need(t, "bash")
	bash, _ := exec.LookPath("bash")
	if f := checkBinary(bash); f.Level == OK || runtime.GOOS == "linux" && !strings.Contains(f.Fix, "CGO_ENABLED=0") {
		t.Errorf("%+v", f)
	}
}

func TestPrintKeepsTextText(t *testing.T) {
	var out strings.Builder
	err := Print(&out, []Finding{{"host", Broken, "said \x1b[2J\rthis", "do that"}})
	if !errors.Is(err, ErrBroken) || strings.ContainsAny(out.String(), "\x1b\r") || !strings.Contains(out.String(), "fix: do that") {
		t.Errorf("%q, %v", out.String(), err)
	}
}
