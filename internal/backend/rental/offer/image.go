package offer

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
)

// The vendors of GPUs.
const (
	NVIDIA = "nvidia"
	AMD    = "amd"
)

// Fit says which GPUs an image can use. A zero field says nothing.
type Fit struct {
	Vendor string
	// MinCUDA is the version that the driver must run.
	MinCUDA float64
	// MinCapability and MaxCapability bound the compute capability, times 100.
	MinCapability, MaxCapability int
}

var (
	// cudaInTag matches as in pytorch/pytorch:2.4.0-cuda12.4, vastai/pytorch:2.6.0-cuda-12.6.3 and nvidia/cuda:12.4.1.
	cudaInTag = regexp.MustCompile(`cuda[-_:]?(\d{1,2}\.\d)`)
	// torchBuildInTag matches as in vastai/pytorch:2.9.1-cu128-cuda-12.9, whose torch is for an older CUDA than the rest.
	torchBuildInTag = regexp.MustCompile(`[-_.:]cu(\d\d)(\d)(\D|$)`)
	torchInTag      = regexp.MustCompile(`torch[-_:]?(\d+)\.(\d+)\.\d`)
)

// staleLatest is what pytorch/pytorch:latest has been reported to stand for, since it is no longer updated.
const staleLatest = "pytorch/pytorch:2.2.1-cuda12.1"

// FitOf reads what it can from an image's name and tag.
func FitOf(image string) Fit {
	name, _, _ := strings.Cut(strings.TrimPrefix(strings.ToLower(image), "docker.io/"), "@sha256:")
	if name == "pytorch/pytorch:latest" || name == "pytorch/pytorch" {
		name = staleLatest
	}
	if strings.Contains(name, "rocm") {
		return Fit{Vendor: AMD}
	}
	var toolkit, torchBuild float64
	if match := cudaInTag.FindStringSubmatch(name); match != nil {
		toolkit, _ = strconv.ParseFloat(match[1], 64)
	}
	if match := torchBuildInTag.FindStringSubmatch(name); match != nil {
		torchBuild, _ = strconv.ParseFloat(match[1]+"."+match[2], 64)
	}
	fit := Fit{MinCUDA: max(toolkit, torchBuild)}
	if fit.MinCUDA > 0 || strings.Contains(name, "cuda") || strings.Contains(name, "nvidia") {
		fit.Vendor = NVIDIA
	}
	fit.MinCapability, fit.MaxCapability = capabilitiesOf(cmp.Or(torchBuild, toolkit))
	if fit.MaxCapability == 0 && hasOldTorch(name) {
		fit.MaxCapability = hopper
	}
	return fit
}

// The compute capabilities at which builds of CUDA and torch begin and end.
const (
	pascal = 600
	volta  = 700
	turing = 750
	ada    = 890
	hopper = 900
)

// capabilitiesOf returns the range that builds for a version of CUDA have code for.
func capabilitiesOf(cuda float64) (least, most int) {
	switch {
	case cuda == 0:
		return 0, 0
	case cuda < 11:
		return pascal, turing
	case cuda < 11.8:
		return pascal, ada
	case cuda < 12.8:
		return pascal, hopper
	case cuda < 13:
		return volta, 0
	}
	return turing, 0
}

// hasOldTorch reports a torch before 2.7, which has no code for RTX 50 cards whatever its CUDA.
func hasOldTorch(name string) bool {
	match := torchInTag.FindStringSubmatch(name)
	if match == nil {
		return false
	}
	major, _ := strconv.Atoi(match[1])
	minor, _ := strconv.Atoi(match[2])
	return major < 2 || major == 2 && minor < 7
}

// RegistryOf returns the registry that Docker pulls an image from.
func RegistryOf(image string) string {
	first, _, hasPath := strings.Cut(image, "/")
	if hasPath && strings.ContainsAny(first, ".:") {
		return first
	}
	return "docker.io"
}
