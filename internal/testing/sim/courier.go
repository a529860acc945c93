package sim

import (
	"crypto/subtle"
	"slices"

	"github.com/fedsub/fedsub/internal/remote/courier"
	wire "github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// differenceBytes is what a difference counts for as traffic.
const differenceBytes = modelBytes / 2

// keptModel is a ferry's copy of what its machine was last given.
type keptModel struct {
	data  []byte
	epoch int
}

// encode asks the real courier.Choose what to send. A model stands for its own checksum, and a difference
// is an XOR. So one that meets the wrong base gives a wrong model, which the checks of the rounds notice.
// It returns the bytes to send, and how the machine decodes them.
func (r farRunner) encode(task executor.Task) (size int64, decode func()) {
	held, slot := r.box.models, r.link.slot
	model, _ := r.p.w.disk.ReadFile(task.Params)
	way := courier.Choose(
		courier.Wanted{Sum: string(model), Exact: true, Epoch: task.Epoch},
		wire.HeldModel{Sum: string(held[slot]), StandsFor: string(held[slot])},
		courier.Kept{Sum: string(r.kept.data), Epoch: r.kept.epoch})
	base := r.kept.data
	*r.kept = keptModel{model, task.Epoch}
	switch {
	case way == courier.Nothing:
		return 0, func() {}
	case way == courier.Difference && len(model) == len(base):
		return differenceBytes, func() { held[slot] = xor(xor(model, base), held[slot]) }
	}
	return modelBytes, func() { held[slot] = model }
}

func xor(a, b []byte) []byte {
	result := slices.Clone(a)
	subtle.XORBytes(result, a, b)
	return result
}

// takeModel returns the model that a command finds in a slot. Some commands write over it.
func (b *box) takeModel(slot int) []byte {
	model := b.models[slot]
	if digestOf(model).Blocks[0]%4 == 0 {
		b.models[slot] = blend(model)
	}
	return model
}
