package shell

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/shell"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/worker/command"
	"github.com/fedsub/fedsub/slurm"
)

// The lab's nodes share their sockets with the test, so the test can stand in for an agent.
func TestAStepReachesTheBatchScriptOfAnArraysElement(t *testing.T) {
	t.Parallel()
	l := lab.Start(t)
	array := strings.TrimSpace(l.Run(t, "sbatch", "--parsable", "--array=2-4", "--nodelist=a2", "--gres=gpu:1", "--mem=100M",
		"--chdir=/", "--output=/dev/null", "--wrap=sleep 600"))
	testenv.Await(t, "the elements to run", func() bool { return len(strings.Fields(l.Run(t, "squeue", "-h", "-t", "running", "-o", "%i"))) == 3 })
	address := shell.Address{Socket: rand.Text()}
	listener := shell.Listen(address, func(ctx context.Context, stream io.ReadWriter) { shell.Serve(ctx, stream, command.Setup{}, nil) })
	defer listener.Close()

	step := shell.Step{
		Client: slurm.Client{Env: append(os.Environ(), l.Env()...)}, Job: slurm.JobID(array + "_3"), Node: "a2",
		Program: filepath.Join(rig.Bin(t), "fedsub"), Socket: address.Socket,
	}
	stream, err := step.Open(t.Context())
	rig.Must(t, err)
	defer stream.Close()
	rig.Must(t, shell.AwaitReady(stream))
	steps := l.Run(t, "squeue", "-h", "--steps", "-o", "%i %j")
	if !strings.Contains(steps, array+"_3.0 fedsub-shell") {
		t.Errorf("the steps are %q", steps)
	}
	var out bytes.Buffer
	code, err := shell.Run(stream, shell.Request{}, shell.Console{In: strings.NewReader("echo here; exit 6"), Out: &out, Err: &out})
	if code != 6 || err != nil || out.String() != "here\n" {
		t.Errorf("got status %d, %v and %q", code, err, &out)
	}

	step.Node = "c1"
	if _, err := step.Open(t.Context()); err == nil || !strings.Contains(err.Error(), "is not running on c1") {
		t.Errorf("on a node outside the job: %v", err)
	}
}
