package watch_test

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

// browser is one tab of Chromium, driven by its DevTools protocol over a pair of pipes.
type browser struct {
	t       *testing.T
	to      *os.File
	from    *os.File
	reader  *bufio.Reader
	id      int
	session string
	// requests are the addresses that pages asked for, and problems what they logged or threw.
	requests, problems []string
}

func startBrowser(t *testing.T) *browser {
	t.Helper()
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
	b := &browser{t: t, to: to, from: from, reader: bufio.NewReader(from)}
	var tab struct{ TargetID, SessionID string }
	rig.Must(t, b.call("Target.createTarget", object{"url": "about:blank"}, &tab))
	rig.Must(t, b.call("Target.attachToTarget", object{"targetId": tab.TargetID, "flatten": true}, &tab))
	b.session = tab.SessionID
	for _, domain := range []string{"Network", "Log", "Runtime"} {
		rig.Must(t, b.call(domain+".enable", object{}, nil))
	}
	return b
}

type object = map[string]any

func (b *browser) call(method string, params object, result any) error {
	b.t.Helper()
	b.id++
	command := object{"id": b.id, "method": method, "params": params}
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
			b.requests = append(b.requests, m.Params.Request.URL)
		case m.Method == "Log.entryAdded" || m.Method == "Runtime.exceptionThrown":
			b.problems = append(b.problems, string(data))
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

func (b *browser) open(url string) { rig.Must(b.t, b.call("Page.navigate", object{"url": url}, nil)) }

// eval returns an expression's value as text. Between two pages there is none.
func (b *browser) eval(expression string) string {
	var answer struct{ Result struct{ Value string } }
	_ = b.call("Runtime.evaluate", object{"expression": "String(" + expression + ")"}, &answer)
	return answer.Result.Value
}

func (b *browser) await(condition string) {
	b.t.Helper()
	testenv.Await(b.t, condition, func() bool { return b.eval(`document.readyState == "complete" && (`+condition+")") == "true" })
}

// photograph keeps a picture of the page, to be looked at, if FEDSUB_TEST_PAGES names a folder.
func (b *browser) photograph(name string) {
	if dir := os.Getenv("FEDSUB_TEST_PAGES"); dir != "" {
		var picture struct{ Data []byte }
		rig.Must(b.t, b.call("Page.captureScreenshot", object{"captureBeyondViewport": true}, &picture))
		rig.Must(b.t, os.WriteFile(filepath.Join(dir, name+".png"), picture.Data, 0o600))
	}
}
