package gpu

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Load is what one card is doing, whoever causes that.
type Load struct {
	Index int
	UUID  string
	// Percent is the share of the last moment in which it ran anything. It is nil if the card does not say, as under MIG.
	Percent           *float64
	UsedMiB, TotalMiB float64
}

// Loads returns the loads of the cards that a command with that environment sees. The error may be ErrNoTool.
func Loads(ctx context.Context, env []string) ([]Load, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := ErrNoTool
	for _, v := range vendors {
		t, found := findTool(v.program, env)
		if !found {
			continue
		}
		var loads []Load
		loads, err = v.loads(ctx, t)
		if len(loads) > 0 {
			return onlyVisible(loads, v.visibleIDs(env)), nil
		}
	}
	return nil, err
}

// visibleIDs returns the indices or UUIDs to which env limits a command, or nil if it sets no limit.
func (v vendor) visibleIDs(env []string) []string {
	for _, name := range v.variables {
		if list := lookup(env, name); list != "" {
			return strings.Split(list, ",")
		}
	}
	return nil
}

func onlyVisible(loads []Load, ids []string) []Load {
	// Under Slurm's device limits the tool shows just the worker's cards, and numbers them from 0.
	if ids == nil || len(loads) <= len(ids) {
		return loads
	}
	return slices.DeleteFunc(loads, func(load Load) bool {
		return !slices.ContainsFunc(ids, func(id string) bool {
			startsUUID := strings.HasPrefix(id, "GPU-") && strings.HasPrefix(load.UUID, id)
			return id == strconv.Itoa(load.Index) || startsUUID
		})
	})
}

// percent returns nil for anything but a number from 0 to 100.
func percent(value any) *float64 {
	number, err := strconv.ParseFloat(fmt.Sprint(value), 64)
	if err == nil && number >= 0 && number <= 100 {
		return &number
	}
	return nil
}

// amount returns zero for text such as "N/A".
func amount(value any) float64 {
	number, _ := strconv.ParseUint(fmt.Sprint(value), 10, 64)
	return float64(number)
}

func nvidiaLoads(ctx context.Context, t tool) (loads []Load, err error) {
	out, err := t.run(ctx, "--query-gpu=index,uuid,utilization.gpu,memory.used,memory.total", "--format=csv,noheader,nounits")
	for line := range strings.Lines(out) {
		fields := csvFields(line)
		if index, notRow := strconv.Atoi(fields[0]); notRow == nil && len(fields) == 5 {
			loads = append(loads, Load{index, fields[1], percent(fields[2]), amount(fields[3]), amount(fields[4])})
		}
	}
	return loads, err
}

func rocmLoads(ctx context.Context, t tool) (loads []Load, err error) {
	var devices map[string]map[string]any
	err = t.runJSON(ctx, &devices, "--showuse", "--showmeminfo", "vram")
	for device, fields := range devices {
		var load Load
		if _, err := fmt.Sscanf(device, "card%d", &load.Index); err != nil {
			continue
		}
		for key, value := range fields {
			switch strings.ToLower(key) {
			case "gpu use (%)":
				load.Percent = percent(value)
			case "vram total used memory (b)":
				load.UsedMiB = amount(value) / (1 << 20)
			case "vram total memory (b)":
				load.TotalMiB = amount(value) / (1 << 20)
			}
		}
		loads = append(loads, load)
	}
	return loads, err
}

func amdLoads(ctx context.Context, t tool) (loads []Load, err error) {
	var devices amdDevices
	err = t.runJSON(ctx, &devices, "metric", "--usage", "--mem-usage")
	for _, d := range devices {
		loads = append(loads, Load{
			Index:    int(dig[float64](d, "gpu")),
			Percent:  percent(dig[any](d, "usage", "gfx_activity", "value")),
			UsedMiB:  dig[float64](d, "mem_usage", "used_vram", "value"),
			TotalMiB: dig[float64](d, "mem_usage", "total_vram", "value"),
		})
	}
	return loads, err
}
