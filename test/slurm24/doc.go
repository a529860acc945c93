// Package slurm24 tests what Debian 12's Slurm lacks. It needs the Slurm that scripts/slurm-24
// unpacks, or another of that age, first on PATH.
package slurm24
