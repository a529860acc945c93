package sites

import (
	"slices"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
)

// withoutPyxis is Slurm's srun, which passes over the options of the plugin. The steps and their GPUs are real.
const withoutPyxis = `
for word; do [[ $word == --container-* ]] || kept+=("$word"); done
exec $real "${kept[@]}"`

func TestPyxisWorkersHaveGPUsOfTheirOwn(t *testing.T) {
	r, _ := rig.Alone(t)
	wrap(r, "srun", withoutPyxis)
	r.Write("note", "#!/bin/sh\necho $SLURMD_NODENAME:$SLURM_STEP_GPUS >>gpus\n")
	const pyxis = "container: {runtime: pyxis, image: any}\nretries: 0\nenv: {TOY_BEFORE: ./note}\n"
	const onA1 = "slurm: {nodelist: a1, placement: pack}\n"

	finishAlone(r, r.Submit(pyxis+onA1+"command: [toy]\ncount: 3\nresources: {gpus: 1}\nfederate: {rounds: 1, quorum: 3}"))
	rig.Equal(t, "the GPUs of the containers' steps", []string{"a1:0", "a1:1", "a1:2"}, slices.Compact(words(r, "gpus")))

	// Workers without GPUs stay packed, in a step whose layout the containers' steps must not inherit.
	finishAlone(r, r.Submit(pyxis+onA1+"command: 'true'\ngang: all\ncount: 3"))

	gang := r.Write("job.yaml", pyxis+"command: 'true'\ngang: all\ncount: 2\nresources: {gpus: 1}")
	rig.Mentions(t, r.Expect(2, "submit", gang).Stderr, "would get the same GPUs")
}
