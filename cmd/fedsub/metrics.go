package main

import (
	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/metrics"
)

// writeMetricsFile replaces a file with what `serve` would answer at /metrics.
func writeMetricsFile(a *app.App, path string) error { return metrics.WriteFile(a.Home, path) }
