package gpu

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// jsonStart finds the JSON after any warnings.
var jsonStart = regexp.MustCompile(`(?m)^(\{|\[\s*[{\]])`)

func (t tool) runJSON(ctx context.Context, into any, args ...string) error {
	out, err := t.run(ctx, append(args, "--json")...)
	if err != nil {
		return err
	}
	at := jsonStart.FindStringIndex(out)
	if at == nil || json.NewDecoder(strings.NewReader(out[at[0]:])).Decode(into) != nil {
		return fmt.Errorf("%s gave an answer that fedsub cannot read: %.200q", filepath.Base(t.path), out)
	}
	return nil
}

func rocmCards(ctx context.Context, t tool) (cards []Card, err error) {
	var devices map[string]map[string]any
	if err := t.runJSON(ctx, &devices, "--showuniqueid", "--showproductname", "--showmeminfo", "vram"); err != nil {
		return nil, err
	}
	for device, fields := range devices {
		var card Card
		if _, err := fmt.Sscanf(device, "card%d", &card.Index); err != nil {
			continue
		}
		for key, value := range fields {
			switch text := fmt.Sprint(value); strings.ToLower(key) { // the case differs between releases
			case "unique id":
				card.UUID = text
			case "card series":
				card.Name = text
			case "vram total memory (b)":
				size, _ := strconv.ParseFloat(text, 64)
				card.MemoryMiB = int(size / (1 << 20))
			}
		}
		cards = append(cards, card)
	}
	slices.SortFunc(cards, func(a, b Card) int { return cmp.Compare(a.Index, b.Index) })
	return cards, nil
}

var rocmHolder = regexp.MustCompile(`PID (\d+) is using \d+ DRM device\(s\):\s*\n([\d ]+)`)

func rocmHolders(ctx context.Context, t tool, _ []Card) (map[int][]int, error) {
	out, err := t.run(ctx, "--showpidgpus") // this one has no JSON form
	holders := map[int][]int{}
	for _, match := range rocmHolder.FindAllStringSubmatch(out, -1) {
		pid, _ := strconv.Atoi(match[1])
		for _, device := range strings.Fields(match[2]) {
			index, _ := strconv.Atoi(device)
			holders[index] = append(holders[index], pid)
		}
	}
	return holders, err
}

// amdDevices is a list, which newer releases of amd-smi wrap in an object. A value that the tool
// lacks is text such as "N/A", whatever its usual type.
type amdDevices []map[string]any

func (d *amdDevices) UnmarshalJSON(data []byte) error {
	var wrapped struct {
		Devices []map[string]any `json:"gpu_data"`
	}
	if json.Unmarshal(data, &wrapped) == nil {
		*d = wrapped.Devices
		return nil
	}
	return json.Unmarshal(data, (*[]map[string]any)(d))
}

// dig follows keys through nested objects, and returns zero if they lead to no T.
func dig[T any](value any, keys ...string) T {
	for _, key := range keys {
		object, _ := value.(map[string]any)
		value = object[key]
	}
	found, _ := value.(T)
	return found
}

func amdCards(ctx context.Context, t tool) (cards []Card, err error) {
	var devices amdDevices
	err = t.runJSON(ctx, &devices, "static", "--asic", "--vram")
	for _, d := range devices {
		cards = append(cards, Card{
			Index:     int(dig[float64](d, "gpu")),
			UUID:      dig[string](d, "asic", "asic_serial"),
			Name:      dig[string](d, "asic", "market_name"),
			MemoryMiB: int(dig[float64](d, "vram", "size", "value")),
		})
	}
	return cards, err
}

func amdHolders(ctx context.Context, t tool, _ []Card) (map[int][]int, error) {
	var devices amdDevices
	err := t.runJSON(ctx, &devices, "process")
	holders := map[int][]int{}
	for _, d := range devices {
		index := int(dig[float64](d, "gpu"))
		for _, process := range dig[[]any](d, "process_list") {
			if pid := int(dig[float64](process, "process_info", "pid")); pid > 0 {
				holders[index] = append(holders[index], pid)
			}
		}
	}
	return holders, err
}
