package transport

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// The test binary is also the far end that Dial installs.
func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == "far-end" {
		err := Serve(context.Background(), os.Stdin, os.Stdout, os.Args[2], func(_ context.Context, method string, _ json.RawMessage) (any, error) {
			if method == "memory" {
				return peakMiB(), nil
			}
			return os.Args[1:], nil
		})
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, path string, data []byte) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, data, 0o600))
	return path
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

// A wire counts the bytes of both directions, and breaks at a limit.
type wire struct{ passed, limit atomic.Int64 }

type wireEnd struct {
	*io.PipeWriter
	*wire
}

func (w wireEnd) Write(p []byte) (int, error) {
	if passed, limit := w.passed.Add(int64(len(p))), w.limit.Load(); limit > 0 && passed > limit {
		w.Close()
	}
	return w.PipeWriter.Write(p)
}

// connect joins a Conn to a Serve in this process. Closing it waits for both.
func connect(t *testing.T, root string, handle Handler) (c *Conn, w *wire, served chan error) {
	w, served = &wire{}, make(chan error, 1)
	nearIn, farOut := io.Pipe()
	farIn, nearOut := io.Pipe()
	const rc = "a noisy .bashrc, with no newline"
	go func() {
		served <- Serve(context.Background(), io.MultiReader(strings.NewReader(rc), farIn), wireEnd{farOut, w}, root, handle)
		close(served)
		farOut.Close()
		farIn.Close()
	}()
	c = NewConn(nearIn, wireEnd{nearOut, w})
	t.Cleanup(func() {
		c.Close()
		<-served
	})
	return c, w, served
}

// impostor connects to a far end that answers as it likes.
func impostor(t *testing.T, reply func(request) answer) *Conn {
	nearIn, farOut := io.Pipe()
	farIn, nearOut := io.Pipe()
	go func() {
		in := bufio.NewReader(farIn)
		err := errors.Join(greet(farOut), awaitGreeting(in))
		for err == nil {
			var r request
			var id uint64
			id, _, err = readFrame(in, &r, func(uint64) int64 { return maxMessage })
			if err == nil && r.Op != opCancel {
				a := reply(r)
				head, _ := json.Marshal(a)
				err = writeFrame(farOut, frame{id, head, a.data})
			}
		}
	}()
	c := NewConn(nearIn, nearOut)
	t.Cleanup(func() { c.Close() })
	return c
}

func TestCalls(t *testing.T) {
	polling, released := make(chan struct{}), make(chan struct{})
	c, _, served := connect(t, t.TempDir(), func(ctx context.Context, method string, body json.RawMessage) (any, error) {
		switch method {
		case "poll":
			polling <- struct{}{}
			<-ctx.Done()
			released <- struct{}{}
		case "fail":
			return nil, fmt.Errorf("\x1b[2Jno\r\nsuch\u009b thing: %w", fs.ErrNotExist)
		case "flood":
			return strings.Repeat("x", maxMessage), nil
		}
		return body, nil
	})
	poll := func(ctx context.Context) chan error {
		result := make(chan error, 1)
		go func() { result <- c.Call(ctx, "poll", nil, nil) }()
		<-polling
		return result
	}
	ctx, giveUp := context.WithCancel(t.Context())
	abandoned, last := poll(ctx), poll(t.Context())

	giveUp()
	<-released
	if !errors.Is(<-abandoned, context.Canceled) {
		t.Error("an abandoned call did not say so")
	}
	if err := c.Call(t.Context(), "fail", nil, nil); !errors.Is(err, fs.ErrNotExist) || err.Error() != "call fail: [2Jno such thing: file does not exist" {
		t.Errorf("a handler's error: %q", err)
	}
	for method, in := range map[string]string{"flood": "", "echo": strings.Repeat("x", maxMessage)} {
		if err := c.Call(t.Context(), method, in, nil); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%s: %v", method, err)
		}
	}
	for _, size := range []int{0, blockSize - 2, 3 * blockSize} {
		var got string
		must(t, c.Call(t.Context(), "echo", strings.Repeat("x", size), &got))
		if got != strings.Repeat("x", size) {
			t.Errorf("%d bytes came back changed", size)
		}
	}

	c.Close()
	<-released
	if !errors.Is(<-last, ErrClosed) || !errors.Is(c.Err(), ErrClosed) {
		t.Errorf("after Close: %v", c.Err())
	}
	must(t, <-served)
}

func TestTheFarEndCannotFloodTheNearEnd(t *testing.T) {
	hello := "\n" + greeting + version + "\n"
	for want, stream := range map[string]io.Reader{
		"prints without end":  strings.NewReader(strings.Repeat("y", 2*maxNoise)),
		"speaks protocol 999": strings.NewReader(greeting + "999\n"),
		"more than was asked": strings.NewReader(hello + strings.Repeat("\xff", 16)),
		"than was asked for":  strings.NewReader(hello + strings.Repeat("\x00", 16)), // an answer to nothing
	} {
		c := NewConn(stream, io.Discard)
		<-c.done
		if !strings.Contains(c.Err().Error(), want) {
			t.Errorf("got %q, want %q", c.Err(), want)
		}
	}
	c := impostor(t, func(request) answer { return answer{data: make([]byte, 11)} })
	if _, err := c.ReadFrom(t.Context(), "log", 0, 10); !errors.Is(err, ErrClosed) {
		t.Errorf("11 bytes for 10: %v", err)
	}
	c = impostor(t, func(request) answer { return answer{Error: "\x1b]0;title\a" + strings.Repeat("x", 9999)} })
	if _, err := c.ReadFrom(t.Context(), "x", 0, 1); strings.ContainsAny(err.Error(), "\x1b\a") || len(err.Error()) > 600 {
		t.Errorf("%q", err)
	}
}

func TestSilenceEndsBothEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _, _ := connect(t, t.TempDir(), nil)
		time.Sleep(time.Hour) // of the test's own clock
		must(t, c.Err())

		mute, w := io.Pipe()
		defer w.Close()
		if err := Serve(t.Context(), mute, io.Discard, t.TempDir(), nil); !errors.Is(err, ErrClosed) {
			t.Errorf("far end: %v", err)
		}
		c = NewConn(mute, io.Discard)
		if err := c.Call(t.Context(), "any", nil, nil); !errors.Is(err, ErrClosed) {
			t.Errorf("near end: %v", err)
		}
	})
}
