package shell

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/worker/command"
)

// session returns a stream that is ready. served is closed when the far end has finished with it.
func session(t *testing.T) (stream io.ReadWriteCloser, l *Listener, served chan struct{}) {
	t.Helper()
	address, served := Address{Socket: rand.Text()}, make(chan struct{})
	setup := command.Setup{Env: []string{"PATH=/usr/bin:/bin", "OWN=plan", "FEDSUB_AGENT=@x"}, Workdir: "/"}
	l = Listen(address, func(ctx context.Context, stream io.ReadWriter) {
		defer close(served)
		Serve(ctx, stream, setup, map[string]string{"FEDSUB_ROUND": "4"})
	})
	t.Cleanup(l.Close)
	stream, err := Dial(address.Socket)
	if err == nil {
		err = AwaitReady(stream)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = stream.Close() })
	return stream, l, served
}

func script(text string) Request {
	return Request{Argv: [][]byte{[]byte("sh"), []byte("-c"), []byte(text)}}
}

func TestSessions(t *testing.T) {
	onTerminal := script("test -t 0 && echo $TERM $(stty size) >&2")
	onTerminal.Terminal = &Terminal{Type: "vt100", Size: Size{Rows: 10, Columns: 20}}
	long := strings.Repeat("0123456789", 100_000)
	for name, test := range map[string]struct {
		request         Request
		in, out, errors string
		code            int
		err             error
	}{
		"variables":             {request: script("echo $OWN $FEDSUB_ROUND $FEDSUB_AGENT $PWD"), out: "plan 4 /\n"},
		"status":                {request: script("echo no >&2; exit 9"), errors: "no\n", code: 9},
		"signal":                {request: script("kill -TERM $$"), code: 143},
		"long input":            {request: script("cat"), in: long, out: long},
		"input that is unread":  {request: script("echo done"), in: long, out: "done\n"},
		"a child that lives on": {request: script("sleep 600 & echo done"), out: "done\n"},
		"shell":                 {in: "echo $OWN; exit 2", out: "plan\n", code: 2},
		"terminal":              {request: onTerminal, out: "vt100 10 20\r\n"},
		"no program":            {request: Request{Argv: [][]byte{[]byte("missing")}}, err: ErrNotStarted},
	} {
		t.Run(name, func(t *testing.T) {
			stream, _, _ := session(t)
			var stdout, stderr bytes.Buffer
			code, err := Run(stream, test.request, Console{In: strings.NewReader(test.in), Out: &stdout, Err: &stderr})
			if code != test.code || !errors.Is(err, test.err) || stdout.String() != test.out || stderr.String() != test.errors {
				t.Errorf("got status %d, %v, output %.100q and errors %q", code, err, &stdout, &stderr)
			}
		})
	}
}

type writerFunc func()

func (f writerFunc) Write(data []byte) (int, error) {
	f()
	return len(data), nil
}

func TestAHangUpIsNoticedWhileTheCommandReadsNothing(t *testing.T) {
	stream, _, served := session(t)
	hangUp := writerFunc(func() { _ = stream.Close() })
	if _, err := Run(stream, script("head -c 1000000 >/dev/null; echo full; exec sleep 600"), Console{In: rand.Reader, Out: hangUp}); err == nil {
		t.Error("the session ended well")
	}
	<-served
}

func TestTheWorkersEndIsTold(t *testing.T) {
	stream, listener, _ := session(t)
	endWorker := writerFunc(func() { go listener.Close() })
	_, err := Run(stream, script("echo up; exec sleep 600"), Console{In: strings.NewReader(""), Out: endWorker})
	if err == nil || err.Error() != "the worker has ended" {
		t.Errorf("got %v", err)
	}
}

func TestARefusalGivesItsReason(t *testing.T) {
	var stream bytes.Buffer
	Refuse(&stream, "not now")
	if err := AwaitReady(&stream); err == nil || err.Error() != "not now" {
		t.Errorf("got %v", err)
	}
}

func TestOptionsForNode(t *testing.T) {
	const rows = "CLUSTER: lab\n13|13+0|a[1-2]\n14|13+1|v1\n17|15_3|c1\n"
	for node, want := range map[string]string{"a2": "--jobid=13 --het-group=0", "v1": "--jobid=13 --het-group=1", "c1": "--jobid=17", "x": ""} {
		if got := strings.Join(optionsForNode(rows, node), " "); got != want {
			t.Errorf("%s: got %q, want %q", node, got, want)
		}
	}
}
