package offer

import (
	"testing"
	"time"
)

func TestWhatAnImagesTagSaysOfGPUs(t *testing.T) {
	for image, want := range map[string]Fit{
		"pytorch/pytorch:2.4.0-cuda12.4-cudnn9-runtime": {NVIDIA, 12.4, 600, 900},
		"pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime": {NVIDIA, 12.8, 700, 0},
		"pytorch/pytorch:1.9.0-cuda11.1-cudnn8-runtime": {NVIDIA, 11.1, 600, 890},
		"pytorch/pytorch":                        {NVIDIA, 12.1, 600, 900},
		"docker.io/pytorch/pytorch":              {NVIDIA, 12.1, 600, 900},
		"docker.io/pytorch/pytorch:latest":       {NVIDIA, 12.1, 600, 900},
		"vastai/pytorch:2.9.1-cu126-cuda-12.9":   {NVIDIA, 12.9, 600, 900},
		"vastai/pytorch:2.6.0-cuda-12.8.1-py312": {NVIDIA, 12.8, 700, 900},
		"nvidia/cuda:13.0.0-runtime-ubuntu24.04": {NVIDIA, 13, 750, 0},
		"nvcr.io/nvidia/pytorch:24.05-py3":       {Vendor: NVIDIA},
		"rocm/pytorch:latest":                    {Vendor: AMD},
		"python:3.12":                            {},
		"me/train@sha256:cu128":                  {},
	} {
		if got := FitOf(image); got != want {
			t.Errorf("%s: %+v, want %+v", image, got, want)
		}
	}
}

func TestRegistryOf(t *testing.T) {
	for image, want := range map[string]string{
		"ubuntu:24.04": "docker.io", "me/train:1.0": "docker.io", "ghcr.io/me/train": "ghcr.io", "registry:5000/train": "registry:5000",
	} {
		if got := RegistryOf(image); got != want {
			t.Errorf("%s: %s", image, got)
		}
	}
}

func TestNoDayOfSearchesPassesTheQuota(t *testing.T) {
	const quota, perSearch = 20_000, 64
	var ration Ration
	start, fetched := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), 0
	for now := start; now.Sub(start) < 24*time.Hour; now = now.Add(time.Second) {
		if ration.Take(perSearch, now).IsZero() {
			fetched += perSearch
		}
	}
	if fetched > quota || fetched < quota*9/10 {
		t.Errorf("%d offers were fetched in a day", fetched)
	}
	turn := ration.Take(2000, start.Add(24*time.Hour))
	if turn.IsZero() || !ration.Take(2000, turn).IsZero() {
		t.Errorf("a search that was told to wait until %v did not get its turn then", turn)
	}
}
