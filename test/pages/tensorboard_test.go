package pages_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

// board is a real TensorBoard, in a network namespace that has only loopback.
type board struct {
	t       *testing.T
	asking  io.Writer
	answers *bufio.Reader
}

// relay runs beside it. For each line that it reads, it prints TensorBoard's answer to that address.
const relay = `
ip link set lo up
tensorboard --host 127.0.0.1 --port 6006 --reload_interval 1 "$@" >&2 &
while read -r address && kill -0 $!; do
	curl -s --noproxy '*' "http://127.0.0.1:6006/$address" | tr -d '\n'
	echo
done
`

func startBoard(t *testing.T, args ...string) *board {
	testenv.Root(t)
	testenv.Need(t, "tensorboard", "unshare", "ip", "curl")
	cmd := exec.Command("unshare", append([]string{"--net", "--pid", "--kill-child", "bash", "-c", relay, "sh"}, args...)...)
	cmd.Env = append(os.Environ(), "TMPDIR="+t.TempDir())
	cmd.Stderr = t.Output()
	asking, err := cmd.StdinPipe()
	rig.Must(t, err)
	answers, err := cmd.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, cmd.Start())
	t.Cleanup(func() {
		_ = asking.Close()
		_ = cmd.Wait()
	})
	return &board{t, asking, bufio.NewReader(answers)}
}

// awaitCurve waits until a curve has these points, written as "step=value step=value".
func (b *board) awaitCurve(run, tag, want string) {
	b.t.Helper()
	address := "data/plugin/scalars/scalars?" + url.Values{"run": {run}, "tag": {tag}}.Encode()
	testenv.Await(b.t, tag+" to be "+want, func() bool {
		fmt.Fprintln(b.asking, address)
		answer, err := b.answers.ReadBytes('\n')
		rig.Must(b.t, err)
		var points [][3]any
		_ = json.Unmarshal(answer, &points) // there is no answer until it has started
		var got []string
		for _, point := range points {
			got = append(got, fmt.Sprintf("%v=%v", point[1], point[2]))
		}
		return strings.Join(got, " ") == want
	})
}

// TestTensorBoard uses both of its readers: the one in Rust, and the one in Python that other tools share.
func TestTensorBoard(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("train.sh", `toy; until [ "$FEDSUB_ROUND" != 3 ] || [ -e go ]; do sleep 0.05; done`)
	id := r.Submit("{count: 2, command: sh train.sh, sweep: {LR: [../x]}, federate: {rounds: 3, evaluate: {command: [toy]}}}")
	r.Start("wait", id)
	r.Await(id, "the third round", func(s *view.Status) bool { return s.Round == 2 })
	follower := r.Start("report", id, "--format", "tensorboard", "-o", "logs", "--follow")
	name := id + ",LR=.._x"
	r.AwaitFile(filepath.Join("logs", name))
	boards := []*board{startBoard(t, "--logdir", r.Path("logs"), "--load_fast=true"), startBoard(t, "--logdir", r.Path("logs"), "--load_fast=false")}
	await := func(tag, want string) {
		t.Helper()
		for _, b := range boards {
			b.awaitCurve(name, tag, want)
		}
	}
	await("train/loss", "1=1 2=2")

	r.Write("go", "")
	rig.Must(t, follower.Wait())
	await("train/loss", "1=1 2=2 3=3")
	await("train_clients/loss/1", "1=1 2=2 3=3")
	await("round/samples", "1=3 2=3 3=3")
	var scores []string
	for round := range 3 {
		scores = append(scores, fmt.Sprintf("%d=%v", round+1, toy.Expect(toy.Everyone(2, round+1)...)[0]))
	}
	await("evaluate/first", strings.Join(scores, " "))

	// The run falls back to the model of round 1. A second export adds that, and repeats nothing.
	_, err := r.Open(id).Change(func(s *record.State) error {
		s.Log(s.Ended, "round", "round 2").Round = &record.RoundRecord{Round: 2, Epoch: 1, NaN: []string{"loss"}}
		return nil
	})
	rig.Must(t, err)
	r.Expect(0, "report", id, "--format", "tensorboard", "-o", "logs")
	await("train/loss", "1=1 2=NaN")

	contains(t, "the error", r.Expect(2, "report", id, "--format", "tensorboard").Stderr, "-o logs")
	contains(t, "the error", r.Expect(1, "report", id, "--format", "tensorboard", "-o", "train.sh").Stderr, "not a directory")
}
