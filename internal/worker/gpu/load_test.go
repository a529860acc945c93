package gpu

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestLoads(t *testing.T) {
	nvidia := map[string]string{"nvidia-smi": answers(
		"--query-gpu=index,uuid,utilization.gpu,memory.used,memory.total --format=csv,noheader,nounits",
		"WARNING: infoROM is corrupted\n0, GPU-aa, 10, 100, 40960\n1, GPU-bb, [N/A], [N/A], [N/A]", "", "")}
	first, second := Load{0, "GPU-aa", new(10.0), 100, 40960}, Load{Index: 1, UUID: "GPU-bb"}
	rocm := map[string]string{"nvidia-smi": noDriver, "rocm-smi": answers("--showuse --showmeminfo vram --json",
		`{"card0": {"GPU use (%)": "1"}, "system": {},
		  "card3": {"GPU use (%)": "97", "VRAM Total Memory (B)": "68719476736", "VRAM Total Used Memory (B)": "1073741824"}}`, "", "")}
	amd := map[string]string{"amd-smi": answers("metric --usage --mem-usage --json",
		`[{"gpu": 0, "usage": {"gfx_activity": {"value": 55}}, "mem_usage": {"total_vram": {"value": 800}, "used_vram": {"value": 20}}},
		  {"gpu": 1, "usage": "N/A"}]`, "", "")}
	for name, c := range map[string]struct {
		scripts map[string]string
		env     []string
		want    []Load
	}{
		"no limit":      {nvidia, nil, []Load{first, second}},
		"by index":      {nvidia, []string{"CUDA_VISIBLE_DEVICES=1"}, []Load{second}},
		"by UUID":       {nvidia, []string{"CUDA_VISIBLE_DEVICES=GPU-a"}, []Load{first}},
		"device limits": {nvidia, []string{"CUDA_VISIBLE_DEVICES=2,3"}, []Load{first, second}},
		"rocm-smi":      {rocm, visible([]string{"3"}, true), []Load{{3, "", new(97.0), 1024, 65536}}},
		"amd-smi":       {amd, nil, []Load{{0, "", new(55.0), 20, 800}, {Index: 1}}},
	} {
		got, err := Loads(t.Context(), append(standIns(t, c.scripts), c.env...))
		if diff := cmp.Diff(c.want, got); diff != "" || err != nil {
			t.Errorf("%s: %v (-want +got):\n%s", name, err, diff)
		}
	}
	if _, err := Loads(t.Context(), standIns(t, nil)); !errors.Is(err, ErrNoTool) {
		t.Errorf("without a tool: %v", err)
	}
}
