// Package browser drives the real Chromium for tests of pages.
package browser

import (
	"bufio"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// Browser is one tab of Chromium, driven by its DevTools protocol over a pair of pipes.
type Browser struct {
	t       *testing.T
	to      *os.File
	from    *os.File
	reader  *bufio.Reader
	id      int
	session string
	// Requests are the addresses that pages asked for, and Problems what they logged or threw.
	Requests, Problems []string
}

// Start starts a browser, which lasts as long as the test.
func Start(t *testing.T) *Browser {
	t.Helper()
	testenv.Need(t, "chromium")
	profile, err := os.MkdirTemp("", "chromium-")
	rig.Must(t, err)
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server",
		"--user-data-dir=" + profile, "--remote-debugging-pipe", "--window-size=1240,900",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	commands, to, err := os.Pipe()
	rig.Must(t, err)
	from, answers, err := os.Pipe()
	rig.Must(t, err)
	cmd := exec.Command("chromium", args...)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{commands, answers}, &syscall.SysProcAttr{Setpgid: true}
	rig.Must(t, errors.Join(cmd.Start(), commands.Close(), answers.Close()))
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = errors.Join(cmd.Wait(), to.Close(), from.Close(), os.RemoveAll(profile))
	})
	b := &Browser{t: t, to: to, from: from, reader: bufio.NewReader(from)}
	var tab struct{ TargetID, SessionID string }
	rig.Must(t, b.call("Target.createTarget", Object{"url": "about:blank"}, &tab))
	rig.Must(t, b.call("Target.attachToTarget", Object{"targetId": tab.TargetID, "flatten": true}, &tab))
	b.session = tab.SessionID
	for _, domain := range []string{"Network", "Log", "Runtime"} {
		b.Do(domain+".enable", Object{})
	}
	b.Do("Emulation.setFocusEmulationEnabled", Object{"enabled": true})
	return b
}

// Object holds the parameters of a command.
type Object = map[string]any

func (b *Browser) call(method string, params Object, result any) error {
	b.t.Helper()
	b.id++
	command := Object{"id": b.id, "method": method, "params": params}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	data, _ := json.Marshal(command)
	_, err := b.to.Write(append(data, 0))
	rig.Must(b.t, errors.Join(err, b.from.SetReadDeadline(time.Now().Add(3*time.Minute))))
	for {
		data, err := b.reader.ReadBytes(0)
		rig.Must(b.t, err)
		var m struct {
			ID            int
			Method        string
			Params        struct{ Request struct{ URL string } }
			Result, Error json.RawMessage
		}
		rig.Must(b.t, json.Unmarshal(data[:len(data)-1], &m))
		switch {
		case m.Method == "Network.requestWillBeSent":
			b.Requests = append(b.Requests, m.Params.Request.URL)
		case m.Method == "Log.entryAdded" || m.Method == "Runtime.exceptionThrown":
			b.Problems = append(b.Problems, string(data))
		case m.ID != b.id:
		case m.Error != nil:
			return errors.New(method + ": " + string(m.Error))
		case result == nil:
			return nil
		default:
			return json.Unmarshal(m.Result, result)
		}
	}
}

// Do sends a command of the DevTools protocol.
func (b *Browser) Do(method string, params Object) {
	b.t.Helper()
	rig.Must(b.t, b.call(method, params, nil))
}

// Open goes to an address, and waits until its page has loaded.
func (b *Browser) Open(url string) {
	b.t.Helper()
	b.Leave(func() { b.Do("Page.navigate", Object{"url": url}) })
}

// Leave does something that leads to another page, and waits until that has loaded.
func (b *Browser) Leave(act func()) {
	b.t.Helper()
	b.Eval("window.left = true")
	act()
	b.Await("!window.left")
}

// Eval returns an expression's value as text. Between two pages there is none.
func (b *Browser) Eval(expression string) string {
	var answer struct{ Result struct{ Value string } }
	_ = b.call("Runtime.evaluate", Object{"expression": "String(" + expression + ")"}, &answer)
	return answer.Result.Value
}

// Text returns what a reader sees of the first element that a selector matches.
func (b *Browser) Text(selector string) string { return b.Eval(First(selector) + ".innerText") }

// Check fails the test unless an expression has that value.
func (b *Browser) Check(expression, want string) {
	b.t.Helper()
	if got := b.Eval(expression); got != want {
		b.t.Errorf("%s is %q, want %q", expression, got, want)
	}
}

// Await waits until the page has loaded and a condition holds.
func (b *Browser) Await(condition string) {
	b.t.Helper()
	testenv.Await(b.t, condition, func() bool { return b.Eval(`document.readyState == "complete" && Boolean(`+condition+")") == "true" })
}

// Photograph keeps a picture of the page, to be looked at, if FEDSUB_TEST_PAGES names a folder.
func (b *Browser) Photograph(name string) {
	if dir := os.Getenv("FEDSUB_TEST_PAGES"); dir != "" {
		var picture struct{ Data []byte }
		rig.Must(b.t, b.call("Page.captureScreenshot", Object{"captureBeyondViewport": true}, &picture))
		rig.Must(b.t, os.WriteFile(filepath.Join(dir, name+".png"), picture.Data, 0o600))
	}
}
