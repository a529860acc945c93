package view

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/worker/gpu"
)

func TestHostStates(t *testing.T) {
	for _, c := range []struct {
		doing []string
		busy  []int
		away  string
		want  string
	}{
		{want: "idle; ; 2 GPUs, 2 slots"},
		{busy: []int{1}, want: "GPU busy; someone else's process holds a GPU; 1 GPUs, 2 slots"},
		{doing: []string{"downloading 1 MB of 2 MB"}, want: "syncing; downloading 1 MB of 2 MB; 1 GPUs, 1 slots"},
		{doing: []string{"idle", "running"}, want: "running; ; 0 GPUs, 0 slots"},
		{doing: []string{"uploading its outputs", "running"}, want: "uploading; uploading its outputs; 0 GPUs, 0 slots"},
		{doing: []string{"unreachable"}, want: "not connected; unreachable; 0 GPUs, 0 slots"},
		{away: "not connected", want: "not connected; run `fedsub join` on it; 0 GPUs, 0 slots"},
		{away: "it cannot be used: refused", want: "not connected; it cannot be used: refused; 0 GPUs, 0 slots"},
		{away: "it has no usable GPU", want: "unusable; it has no usable GPU; 0 GPUs, 0 slots"},
	} {
		w := newWorld(t, "")
		w.change(func(s *record.State) {
			for card, doing := range c.doing {
				s.Jobs = append(s.Jobs, &record.Job{Backend: "ssh", Remote: &record.Remote{Host: "box", Doing: doing, Cards: []int{card}}})
			}
		})
		load, err := ReadLoad(w.Home)
		w.must(err)
		n := load.Host("box", record.Machine{Slots: 2, GPUs: []string{"A", "A"}, Busy: c.busy, Checked: time.Now()}, c.away)
		if got := fmt.Sprintf("%s; %s; %d GPUs, %d slots", n.State, n.Reason, n.FreeGPUs, *n.FreeSlots); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestLocalCardsInUseAreNotFree(t *testing.T) {
	w := newWorld(t, "")
	w.change(func(s *record.State) {
		s.Host = w.Home.Self.Host
		s.Jobs = []*record.Job{{Backend: "local", Parts: []record.Part{{Group: "main", Ranks: []int{0}, GPUs: []string{"0"}}}}}
	})
	load, err := ReadLoad(w.Home)
	w.must(err)
	n := load.Local("here", []gpu.Card{{Index: 0}, {Index: 1, Busy: true}, {Index: 2}})
	if n.State != "running" || n.GPUs != 3 || n.FreeGPUs != 1 || *n.FreeCPUs != *n.CPUs-1 {
		t.Errorf("got %+v", n)
	}
}

func TestPartitionsHaveTheirOwnColumn(t *testing.T) {
	got := strings.Fields(text(NodeTable(tty.Style{}, []Node{{Name: "a1", Kind: "slurm", State: "down", Partitions: []string{"main", "low"}, Reason: "fan"}})))
	if want := "NODE STATE PARTITIONS NOTE a1 down main,low fan"; strings.Join(got, " ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
