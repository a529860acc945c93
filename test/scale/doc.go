// Package scale measures the real fedsub program at size. It has only benchmarks, which report
// ratios within one run, and quick tests of the promises that are counts. Each benchmark is meant
// to be run once, on a quiet machine:
//
//	go test ./test/scale -run '^$' -bench . -benchtime 1x -timeout 30m
package scale
