package gpu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// standIns returns an environment whose PATH has only these scripts.
func standIns(t *testing.T, scripts map[string]string) []string {
	dir := t.TempDir()
	for _, v := range vendors {
		if _, found := findTool(v.program, []string{}); found {
			t.Skip("this machine's own " + v.program + " would be asked too")
		}
	}
	for name, script := range scripts {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\nPATH=/usr/bin:/bin\n"+script), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return []string{"PATH=/absent", "PATH=" + dir}
}

// answers is a script that knows two argument lists.
func answers(args1, out1, args2, out2 string) string {
	return fmt.Sprintf("case \"$*\" in\n'%s') echo '%s';;\n'%s') echo '%s';;\n*) exit 2;;\nesac\n", args1, out1, args2, out2)
}

func nvidia(cards, apps string) string {
	return answers("--query-gpu=index,uuid,name,memory.total,memory.used --format=csv,noheader,nounits", cards,
		"--query-compute-apps=gpu_uuid,pid --format=csv,noheader", apps)
}

const (
	twoCards = "0, GPU-a, NVIDIA A100-SXM4-40GB, 40960, 0\n1, GPU-b, NVIDIA GB10, [N/A], [N/A]"
	noDriver = "echo 'NVIDIA-SMI has failed because it could not communicate with the NVIDIA driver.'; exit 9"
)

func TestList(t *testing.T) {
	rocm := answers("--showuniqueid --showproductname --showmeminfo vram --json", `WARNING: a device is in a low-power state
{"card10": {"Unique ID": "0xb", "Card series": "MI250X", "VRAM Total Memory (B)": "68702699520"},
 "card2": {"Unique ID": "0xa", "Card Series": "MI300X", "VRAM Total Memory (B)": "206141652992"}, "system": {}}`,
		"--showpidgpus", "=== GPUs Indexed by PID ===\nPID 1 is using 0 DRM device(s)\nPID 1 is using 1 DRM device(s):\n10 \n===")
	const static = `[{"gpu": 0, "asic": {"market_name": "MI300X", "asic_serial": "0xa"}, "vram": {"size": {"value": 196592, "unit": "MB"}}},
 {"gpu": 1, "asic": {"market_name": "MI300X"}, "vram": {"size": "N/A"}}]`
	const processes = `[{"gpu": 0, "process_list": [{"process_info": "No running processes detected"}]},
 {"gpu": 1, "process_list": [{"process_info": {"name": "python", "pid": 1}}]}]`
	amdCards := []Card{{0, "0xa", "MI300X", 196592, false}, {1, "", "MI300X", 0, true}}
	for name, c := range map[string]struct {
		scripts map[string]string
		want    []Card
	}{
		"nvidia": {
			map[string]string{"nvidia-smi": nvidia("WARNING: infoROM is corrupted\n"+twoCards+"\n2, GPU-c, A100, [GPU requires reset], 0", "GPU-b, 1")},
			[]Card{{0, "GPU-a", "NVIDIA A100-SXM4-40GB", 40960, false}, {1, "GPU-b", "NVIDIA GB10", 0, true}},
		},
		"rocm-smi beside an idle nvidia-smi": {
			map[string]string{"nvidia-smi": noDriver, "rocm-smi": rocm},
			[]Card{{2, "0xa", "MI300X", 196592, false}, {10, "0xb", "MI250X", 65520, true}},
		},
		"amd-smi":         {map[string]string{"amd-smi": answers("static --asic --vram --json", static, "process --json", processes)}, amdCards},
		"amd-smi wrapped": {map[string]string{"amd-smi": answers("static --asic --vram --json", `{"gpu_data": `+static+`}`, "process --json", processes)}, amdCards},
	} {
		got, err := List(t.Context(), standIns(t, c.scripts))
		if diff := cmp.Diff(c.want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}

func TestOwnWorkersDoNotMakeACardBusy(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /proc")
	}
	holder := func(variable string) int {
		cmd := exec.CommandContext(t.Context(), "sleep", "600")
		cmd.Env = []string{variable}
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = cmd.Wait() })
		return cmd.Process.Pid
	}
	apps := fmt.Sprintf("GPU-a, %d\nGPU-b, %[1]d\nGPU-b, %d", holder("FEDSUB_RUN=r"), holder("NOT_FEDSUB_RUN=r"))
	cards, err := List(t.Context(), standIns(t, map[string]string{"nvidia-smi": nvidia(twoCards, apps)}))
	if err != nil || len(cards) != 2 || cards[0].Busy || !cards[1].Busy {
		t.Errorf("got %+v, %v", cards, err)
	}
}

func TestCheck(t *testing.T) {
	const oneLost = "echo '0, GPU-a, A100, 40960, 0'; echo 'Unable to determine the device handle for GPU1: Unknown Error'; exit 15"
	for _, c := range []struct {
		script, visible string
		want            int
		failure         string
	}{
		{nvidia(twoCards, "GPU-a, 1"), "6,7", 2, ""},
		{nvidia(twoCards, ""), "MIG-a,MIG-b,MIG-c", 3, ""},
		{nvidia(twoCards, ""), "", 3, "found 2 of 3 GPUs"},
		{nvidia("0, GPU-a, ERR!, 40960, 0", ""), "", 1, "ERR! for GPU 0"},
		{nvidia("", ""), "", 1, "found 0 of 1 GPUs with nvidia-smi"},
		{oneLost, "", 1, ""},
		{oneLost, "", 2, "Unable to determine"},
		{noDriver, "", 1, "could not communicate"},
		{noDriver, "", 0, ""},
	} {
		env := append(standIns(t, map[string]string{"nvidia-smi": c.script}), "CUDA_VISIBLE_DEVICES="+c.visible)
		err := Check(t.Context(), env, c.want)
		if (err == nil) != (c.failure == "") || err != nil && (!strings.Contains(err.Error(), c.failure) || errors.Is(err, ErrNoTool)) {
			t.Errorf("%d of\n%s\ngot %v, want %q", c.want, c.script, err, c.failure)
		}
	}
}

func TestNoTool(t *testing.T) {
	env := standIns(t, nil)
	if _, err := List(t.Context(), env); !errors.Is(err, ErrNoTool) || !errors.Is(Check(t.Context(), env, 1), ErrNoTool) {
		t.Errorf("got %v and %v", err, Check(t.Context(), env, 1))
	}
}

func TestAHungToolIsLeftBehind(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if err := Check(ctx, standIns(t, map[string]string{"nvidia-smi": "exec sleep 600"}), 1); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestVisible(t *testing.T) {
	for amd, want := range map[bool]string{
		false: "CUDA_VISIBLE_DEVICES=3,1 CUDA_DEVICE_ORDER=PCI_BUS_ID",
		true:  "ROCR_VISIBLE_DEVICES=3,1 HIP_VISIBLE_DEVICES=0,1 CUDA_VISIBLE_DEVICES=0,1",
	} {
		if got := strings.Join(visible([]string{"3", "1"}, amd), " "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
