package spec

import "time"

// Limits, far above any real spec, keep a wrong file from costing time or memory on a login node.
// docs/spec.md states them.
const (
	maxFileBytes = 1 << 20
	maxTextBytes = 16 << 20 // all text, with aliases expanded
	maxValues    = 200_000  // likewise
	maxDepth     = 32
	maxProblems  = 100

	maxNameLength  = 64
	maxGroups      = 256
	maxWorkers     = 100_000
	maxClients     = 1_000_000
	maxRounds      = 10_000_000
	maxItems       = 1_000
	maxArguments   = 10_000
	maxPins        = 10_000
	maxVariables   = 1_000
	maxRuns        = 1_000
	maxSweepEnv    = 1_000_000 // variables over all groups of all runs
	maxSweptValues = 2_000_000 // the spec's values, once for each combination of swept keys

	// maxPatternSteps bounds one group's compiled progress patterns. A step takes about 40 bytes,
	// and a usual pattern has a few dozen.
	maxPatternSteps = 1_000_000

	// Linux refuses to start a program with a longer argument or NAME=value (MAX_ARG_STRLEN is
	// 128 KiB); the rest is room for the name.
	maxWordBytes = 127 << 10

	maxDuration = 3650 * 24 * time.Hour
	maxMiB      = 1 << 30
)
