package launch

import (
	"io"
	"os"
	"testing"
)

func TestTheSupervisorHearsOfEachChangeOfCommandOnce(t *testing.T) {
	heard, supervisor, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer heard.Close()
	g := &Guard{supervisor: supervisor}
	for _, group := range []int{7, 7, 7, 8, 7, 0} {
		g.Watch(group)
	}
	supervisor.Close()
	if lines, _ := io.ReadAll(heard); string(lines) != "7\n8\n7\n0\n" {
		t.Errorf("the supervisor heard %q", lines)
	}
}
