package box_test

import (
	"bufio"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/vast/vasttest/machine"
)

func run(t *testing.T, b *box.Box, line string) string {
	t.Helper()
	out, err := b.Command(line).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", line, err, out)
	}
	return strings.TrimSpace(string(out))
}

func TestABoxIsAMachineOfItsOwn(t *testing.T) {
	seen, hidden := t.TempDir(), filepath.Join(t.TempDir(), "made later")
	b := box.Start(t, box.Options{Name: "lab1", Hide: []string{hidden}, Env: []string{`NOTE=a "b" \c`, "PATH=/usr/bin:/bin:/extra"}})
	for _, dir := range []string{seen, hidden} {
		if err := os.WriteFile(filepath.Join(dir, "file"), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	got := run(t, b, `hostname; pwd; ls '`+seen+`'; ls '`+hidden+`'; printf '%s\n' "$NOTE" "${PATH##*:}"; cat /proc/1/comm; echo hi >made`)
	if want := "lab1\n/root\nfile\na \"b\" \\c\n/extra\nsh"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if _, err := os.Stat(filepath.Join(b.Home(), "made")); err != nil {
		t.Error(err)
	}
}

func TestCutStopAndRestart(t *testing.T) {
	b := box.Start(t, box.Options{})
	run(t, b, "setsid sleep 4321 </dev/null >/dev/null 2>&1 & echo kept >file")
	const sleepers = `cat /proc/[0-9]*/comm | grep -cx sleep || true`

	session := b.Command("echo in; cat")
	if _, err := session.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	out, _ := session.StdoutPipe()
	if err := session.Start(); err != nil {
		t.Fatal(err)
	}
	if _, err := bufio.NewReader(out).ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	b.CutConnections()
	if session.Wait() == nil {
		t.Error("a session ended well after its connection was cut")
	}
	if got := run(t, b, sleepers); got != "1" {
		t.Errorf("%s background processes after a cut, want 1", got)
	}

	b.Stop()
	if b.Command("true").Run() == nil {
		t.Error("a stopped box answered")
	}
	if err := b.Restart(); err != nil {
		t.Fatal(err)
	}
	if got := run(t, b, "cat file; "+sleepers); got != "kept\n0" {
		t.Errorf("after a restart: %q, want the disk kept and the processes gone", got)
	}
}

func TestStandInGPUs(t *testing.T) {
	b := box.Start(t, box.Options{GPUs: 1})
	if got := run(t, b, "nvidia-smi -L; nvidia-smi --query-compute-apps=gpu_uuid,pid --format=csv,noheader"); !strings.HasPrefix(got, "GPU 0: NVIDIA GeForce RTX 4090 (UUID: GPU-") || strings.Contains(got, "\n") {
		t.Errorf("one idle GPU: %q", got)
	}
	if err := b.SetGPUs([]machine.GPU{{Name: "A", MemoryMiB: 100}, {Name: "B", MemoryMiB: 200, Busy: true}}); err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(run(t, b, "nvidia-smi --query-gpu=index,uuid,name,memory.total,memory.used --format=csv,noheader,nounits; nvidia-smi --query-compute-apps=gpu_uuid,pid --format=csv,noheader"), "\n")
	if len(lines) != 3 {
		t.Fatalf("want two cards and one process, got %q", lines)
	}
	if uuid, _, _ := strings.Cut(lines[2], ","); lines[1] != "1, "+uuid+", B, 200, 100" {
		t.Errorf("the process is not on the busy card: %q", lines)
	}
	if err := b.BreakDriver(true); err != nil {
		t.Fatal(err)
	}
	if b.Command("nvidia-smi -L").Run() == nil {
		t.Error("nvidia-smi works with a broken driver")
	}
}
