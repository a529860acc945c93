package templates

import _ "embed"

//go:embed srun.sh
var srun string

// Srun returns the script that a worker's command finds on its PATH in the place of Slurm's srun.
func Srun() []byte { return []byte(srun) }
