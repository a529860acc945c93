package slurm

import (
	"regexp"
	"slices"
	"strings"
)

// GPU counts a node's GPUs of one type.
type GPU struct {
	// Type is "" where the site names none.
	Type  string `json:"type,omitempty"`
	Total int    `json:"total"`
	// Free counts those that no job holds, whole or in part.
	Free int `json:"free"`
	// Slice marks MIG slices, which are asked for like GPUs but are not whole ones.
	Slice bool `json:"slice,omitempty"`
}

var (
	// gresEntry matches NAME[:TYPE][:FLAG]:COUNT[(DETAIL)]. The type may be "(null)".
	gresEntry = regexp.MustCompile(`^(?:gres[:/])?(\w+)(?::(.*?))??(?::no_consume)?(?::(\d+)[KMGTP]?)?(?:\(([^()]*\d[^()]*|IDX:N/A)\))?$`)
	migType   = regexp.MustCompile(`(^|[^A-Za-z0-9])\d+g\.\d+gb`)
)

type gres struct {
	name, kind string
	count      int
	detail     string
}

func parseGres(list string) []gres {
	var all []gres
	for _, item := range splitList(list) {
		if match := gresEntry.FindStringSubmatch(item); match != nil {
			g := gres{name: match[1], kind: present(match[2]), count: number(match[3]), detail: match[4]}
			if match[3] == "" {
				g.count = 1
			}
			all = append(all, g)
		}
	}
	return all
}

// parseGPUs reads a node's Gres and GresUsed.
func parseGPUs(configured, used string) []GPU {
	var gpus []GPU
	for _, g := range parseGres(configured) {
		if g.name != "gpu" || g.count == 0 {
			continue
		}
		at := slices.IndexFunc(gpus, func(gpu GPU) bool { return gpu.Type == g.kind })
		if at < 0 { // a type can be listed once per socket
			at, gpus = len(gpus), append(gpus, GPU{Type: g.kind, Slice: migType.MatchString(g.kind)})
		}
		gpus[at].Total += g.count
		gpus[at].Free += g.count
	}
	for _, g := range parseGres(used) {
		busy := 0
		switch g.name {
		case "gpu":
			busy = g.count
		case "shard", "mps": // a GPU that is shared out still shows as unused
			busy = g.devices()
		}
		typed := slices.ContainsFunc(gpus, func(gpu GPU) bool { return gpu.Type == g.kind })
		for i := range gpus {
			if !typed || gpus[i].Type == g.kind {
				taken := min(busy, gpus[i].Free)
				gpus[i].Free -= taken
				busy -= taken
			}
		}
	}
	return gpus
}

// devices counts the GPUs that carry shares in use. Slurm 22.05 lists them, as in "IDX:0,2-3";
// later versions give each GPU's use, as in "3/4,0/4".
func (g gres) devices() int {
	if g.count == 0 {
		return 0
	}
	n := 0
	indices, listed := strings.CutPrefix(g.detail, "IDX:")
	for _, item := range splitList(indices) {
		if low, high, isRange := strings.Cut(item, "-"); listed && isRange {
			n += number(high) - number(low) + 1
		} else if inUse, _, _ := strings.Cut(item, "/"); listed || number(inUse) > 0 {
			n++
		}
	}
	return max(1, n)
}

// gresOfTRES spells the GPUs of an AllocTRES as GresUsed would. It is a fallback, since only some
// sites track GPUs there. The untyped entry counts the same devices as the typed ones.
func gresOfTRES(tres string) string {
	var typed []string
	var untyped string
	for _, item := range splitList(tres) {
		if name, count, _ := strings.Cut(item, "="); name == "gres/gpu" {
			untyped = "gpu:" + count
		} else if strings.HasPrefix(name, "gres/gpu:") {
			typed = append(typed, name+":"+count)
		}
	}
	if len(typed) == 0 {
		return untyped
	}
	return strings.Join(typed, ",")
}
