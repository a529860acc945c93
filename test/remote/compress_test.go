package remote

import (
	"fmt"
	"math"
	"path/filepath"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
	"github.com/fedsub/fedsub/vast/vasttest"
)

// largeToy is the number of values in a model that is worth compressing.
const largeToy = 250_000

func TestLosslessIsTheDefaultAndGivesTheSameBytes(t *testing.T) {
	slow(t)
	r := rig.New(t)
	b := host(t, r, box.Options{})
	r.Configure(rig.Quick + listed(r, 2, b))
	r.Wait(0, r.Submit("{backend: ssh, command: 'true'}")) // This installs fedsub there.
	b.Throttle(1 << 20)
	inBefore, outBefore := b.Traffic()
	status := r.Wait(0, r.Submit(fmt.Sprintf("{backend: ssh, count: 2, command: toy, env: {TOY_SIZE: %d}, federate: {rounds: 3}}", largeToy)))
	if r.Read(status.Model) != allLocal(t, 2, 3, largeToy) {
		t.Error("the model differs from that of a local run")
	}
	const plain = 2 * 3 * 4 * largeToy
	if in, out := b.Traffic(); in-inBefore > plain*2/3 || out-outBefore > plain*2/3 {
		t.Errorf("%d bytes went in and %d came out, where the plain files have %d", in-inBefore, out-outBefore, plain)
	}
	if left, _ := filepath.Glob(filepath.Join(b.Home(), ".fedsub/work/*/slot*/*params*")); len(left) > 0 {
		t.Errorf("left on the host: %v", left)
	}
	if in, out := b.Traffic(); status.Sent == 0 || status.Sent > in-inBefore || status.Received == 0 || status.Received > out-outBefore {
		t.Errorf("status has %d bytes sent and %d received, of the link's %d and %d", status.Sent, status.Received, in-inBefore, out-outBefore)
	}
}

func TestARentalTrainsOnFourBits(t *testing.T) {
	slow(t)
	const rounds = 6
	r := rig.New(t)
	market(t, r, vasttest.Config{})
	status := r.Wait(0, r.Submit(fmt.Sprintf(
		"{backend: vast, command: toy, retries: 0, env: {TOY_SIZE: %d}, federate: {rounds: %d, compress: int4}, burst: {budget: 1}}", largeToy, rounds)))
	got, err := toy.Read(status.Model)
	rig.Must(t, err)
	rounded := false
	for i, want := range toy.Expect(toy.Everyone(1, rounds)...) {
		rounded = rounded || got[i] != want
		if math.Abs(got[i]-want) > want/20 {
			t.Errorf("value %d is %g, want about %g", i, got[i], want)
		}
	}
	if !rounded {
		t.Error("nothing was rounded")
	}
}
