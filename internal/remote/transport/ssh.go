package transport

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// ErrHostKey means that the machine's host key is unknown, or is not the one on record.
var ErrHostKey = errors.New("the host key was not accepted")

// A Target is a machine to reach with the system's ssh, and what to run there. The user's ssh
// configuration applies.
type Target struct {
	Destination string   // [user@]host, or an alias
	Port        int      // 0 leaves it to the configuration
	Options     []string // more arguments for ssh, such as "-F", FILE, or those of RentalOptions

	// Binary returns the path of a local fedsub for the machine, given in Go's terms: "linux", "arm64".
	Binary func(goos, goarch string) (string, error)
	// Args make that binary call Serve on its standard input and output. It starts in the home folder.
	Args []string
	// Meter, if set, counts all that Dial and the connection move.
	Meter *Meter
}

// Command returns the ssh that runs a shell command line on the target, with no prompt, no terminal
// and nothing forwarded.
func (t Target) Command(ctx context.Context, line string) (*exec.Cmd, error) {
	if t.Destination == "" || strings.HasPrefix(t.Destination, "-") || strings.ContainsFunc(t.Destination, func(r rune) bool { return r <= ' ' }) {
		return nil, fmt.Errorf("bad ssh destination %q: want [USER@]HOST", t.Destination)
	}
	// ssh keeps the first value that it is given for an option.
	args := append([]string{"-T"}, dashO("BatchMode=yes", "ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes", "RemoteCommand=none")...)
	args = append(args, t.Options...)
	// An existing master connection is used, but this one must not become one and outlive its owner.
	args = append(args, dashO("ControlMaster=no", "ConnectTimeout=20", "ServerAliveInterval=15", "ServerAliveCountMax=4")...)
	if t.Port != 0 {
		args = append(args, "-p", strconv.Itoa(t.Port))
	}
	cmd := exec.CommandContext(ctx, "ssh", append(args, "--", t.Destination, line)...)
	// A broad SendEnv must not carry the account key away.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "VAST_API_KEY=") })
	cmd.WaitDelay = time.Second // a ProxyCommand may hold the pipes open
	return cmd, nil
}

func dashO(options ...string) (args []string) {
	for _, option := range options {
		args = append(args, "-o", option)
	}
	return args
}

// Dial logs in once, installs the binary under ~/.fedsub unless it is there, and starts it as the far
// end. It needs only a POSIX shell and utilities there. The context bounds the dialling, not the
// connection.
func Dial(ctx context.Context, t Target) (*Conn, error) {
	s, err := startSession(t)
	if err != nil {
		return nil, err
	}
	keep := context.AfterFunc(ctx, s.kill)
	out := bufio.NewReader(s.stdout)
	var c *Conn
	err = install(s.stdin, out, t)
	if err == nil {
		c = newConn(out, s.stdin, s.hangUp)
		select {
		case <-c.greeted:
		case <-c.done:
			err = errors.New("fedsub did not start there")
		}
	}
	if keep() && err == nil {
		return c, nil
	}
	said := s.hangUp()
	var noBinary *binaryError
	switch {
	case ctx.Err() != nil:
		err = ctx.Err()
	case errors.As(err, &noBinary):
		err = noBinary.error
	case strings.Contains(said, "Host key verification failed"):
		err = fmt.Errorf("%w: %s", ErrHostKey, said)
	case said != "" && errors.Is(err, io.EOF):
		err = errors.New(said)
	case said != "":
		err = fmt.Errorf("%w: %s", err, said)
	case c != nil:
		<-c.done
		err = fmt.Errorf("%w: %w", err, c.err)
	}
	return nil, fmt.Errorf("ssh %s: %w", t.Destination, err)
}

// A session is a running ssh whose far end is a shell reading commands.
type session struct {
	stdin  io.WriteCloser
	stdout io.Reader
	kill   func()
	hangUp func() (lastError string)
}

func startSession(t Target) (*session, error) {
	ctx, kill := context.WithCancel(context.Background())
	s := &session{kill: kill}
	cmd, err := t.Command(ctx, "exec sh") // whatever the login shell is, it understands this
	if err != nil {
		return nil, err
	}
	var stderr tail
	cmd.Stderr = &stderr
	s.stdin, err = cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	s.stdout, err = cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start ssh (install OpenSSH's client): %w", err)
	}
	widen(s.stdin, s.stdout)
	if t.Meter != nil {
		s.stdin, s.stdout = meteredWriter{s.stdin, &t.Meter.Sent}, meteredReader{s.stdout, &t.Meter.Received}
	}
	s.hangUp = sync.OnceValue(func() string {
		s.stdin.Close()
		defer kill()
		defer time.AfterFunc(time.Second, kill).Stop() // time enough to say why it ended
		_ = cmd.Wait()
		return stderr.lastLines(3)
	})
	return s, nil
}

// A tail keeps the end of what is written to it.
type tail struct{ kept []byte }

func (t *tail) Write(p []byte) (int, error) {
	t.kept = append(t.kept, p...)
	t.kept = t.kept[max(0, len(t.kept)-4096):]
	return len(p), nil
}

func (t *tail) lastLines(n int) string {
	var lines []string
	for line := range strings.Lines(string(t.kept)) {
		line = printable(line)
		if line != "" {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines[max(0, len(lines)-n):], "; ")
}
