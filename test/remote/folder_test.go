package remote

import (
	"testing"

	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

func TestAFolderTravelsToAHostAndBack(t *testing.T) {
	slow(t)
	r := rig.New(t)
	r.Configure(rig.Quick + listed(r, 2, host(t, r, box.Options{Name: "far"})))
	s := r.Wait(0, r.Submit(`
backend: ssh
groups:
  train:
    count: 2
    command: |
      mkdir -p "$FEDSUB_OUTPUT/tokens" && echo "round $FEDSUB_ROUND" >"$FEDSUB_OUTPUT/tokens/list.txt"
      echo no weights >"$FEDSUB_OUTPUT/training_args.bin"
      [ $FEDSUB_ROUND = 0 ] || { grep -q 'round 0' "$FEDSUB_PARAMS/tokens/list.txt" && FEDSUB_PARAMS=$FEDSUB_PARAMS/model.safetensors; } || exit 1
      FEDSUB_OUTPUT=$FEDSUB_OUTPUT/model.safetensors toy
  use: {after: [train], command: 'mkdir -p out && cp "$FEDSUB_MODEL/model.safetensors" out', outputs: [out]}
federate: {group: train, rounds: 2, output: tuned}`))
	rig.Equal(t, "the first model's other file", "round 0\n", r.Read("tuned/tokens/list.txt"))
	for _, path := range []string{"tuned/model.safetensors", "out/model.safetensors"} {
		s.Model = r.Path(path)
		r.CheckModel(s, toy.Everyone(2, 2))
	}
}
