package remote

import (
	"strconv"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func TestAFolderTravelsToAHostAndBack(t *testing.T) {
	slow(t)
	r := rig.New(t)
	r.Configure(rig.Quick + listed(r, 2, host(t, r, box.Options{Name: "far"})))
	checkFolderTravels(r, "backend: ssh", 2)
}

func TestAFolderTravelsToARentalAndBack(t *testing.T) {
	slow(t)
	r := rig.New(t)
	market(t, r, vasttest.Config{})
	checkFolderTravels(r, "backend: vast\nburst: {budget: 1}", 1)
}

func TestAFolderTravelsToAJoinedMachineAndBack(t *testing.T) {
	slow(t)
	r := rig.New(t)
	r.Configure(brisk)
	cmd := join(t, host(t, r, box.Options{Name: "attic"}), login(t, r), "")
	rig.Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	checkFolderTravels(r, "backend: ssh", 1)
}

func checkFolderTravels(r *rig.Rig, backend string, workers int) {
	s := r.Wait(0, r.Submit(backend+`
groups:
  train:
    count: `+strconv.Itoa(workers)+`
    command: |
      mkdir -p "$FEDSUB_OUTPUT/tokens" && echo "round $FEDSUB_ROUND" >"$FEDSUB_OUTPUT/tokens/list.txt"
      echo no weights >"$FEDSUB_OUTPUT/training_args.bin"
      [ $FEDSUB_ROUND = 0 ] || { grep -q 'round 0' "$FEDSUB_PARAMS/tokens/list.txt" && FEDSUB_PARAMS=$FEDSUB_PARAMS/model.safetensors; } || exit 1
      FEDSUB_OUTPUT=$FEDSUB_OUTPUT/model.safetensors toy
  use: {after: [train], command: 'mkdir -p out && cp "$FEDSUB_MODEL/model.safetensors" out', outputs: [out]}
federate: {group: train, rounds: 2, output: tuned}`))
	rig.Equal(r.T, "the first model's other file", "round 0\n", r.Read("tuned/tokens/list.txt"))
	for _, path := range []string{"tuned/model.safetensors", "out/model.safetensors"} {
		s.Model = r.Path(path)
		r.CheckModel(s, toy.Everyone(workers, 2))
	}
}
