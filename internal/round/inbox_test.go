package round

import (
	"slices"
	"strings"
	"testing"
)

func TestAnInboxShowsOnlyEachClientsPresentTry(t *testing.T) {
	in := &Inbox{tries: map[int]clientTry{}, selected: []int{0, 1, 2, 10}}
	for name := range strings.FieldsSeq(".x.tmp 0.0.done 1.0.done 1.0.void 10.10.done 10.9.void 2.0.take 2.0.void 2.1.take abc.update.pt") {
		in.note(name)
	}
	if owing := in.Owing(); !slices.Equal(owing, []int{1, 2}) || in.tries[1] != (clientTry{n: 1}) || in.tries[2] != (clientTry{n: 1, taken: true}) {
		t.Errorf("owing %v, with %+v", owing, in.tries)
	}
}
