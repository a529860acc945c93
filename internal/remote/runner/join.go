package runner

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"mvdan.cc/sh/v3/syntax"

	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// DeskGreeting is the line with which a desk begins. What comes before it is a login script's noise.
const DeskGreeting = "fedsub-desk"

// The exit codes of a session in which no desk served this machine.
const (
	deskRefused = 2
	deskMissing = 127
)

// Join offers this machine to a login node.
type Join struct {
	Server *Server
	Login  transport.Target
	// Program and Home are the login node's fedsub and FEDSUB_HOME, if a bare SSH session there
	// would not find them.
	Program, Home string
	// Test asks the desk for one trial round, after which Run returns.
	Test bool
	// Remarks gets what the desk has to say.
	Remarks io.Writer
	Log     logrus.FieldLogger
}

// Identity returns what tells this machine from another of the same name, across restarts.
func Identity(root string) (string, error) {
	file := filepath.Join(root, "identity")
	if err := os.MkdirAll(root, 0o700); err != nil {
		return "", err
	}
	if err := store.Publish(sys.Real(), file, []byte(rand.Text())); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	identity, err := os.ReadFile(file)
	return string(identity), err
}

// Run dials, and dials again whenever the connection ends, until ctx does. A first connection
// that fails is an error: that is a mistake far more often than an outage. Later, even fedsub may
// be missing for a while, until a restarted login node has mounted its filesystems.
func (j Join) Run(ctx context.Context) error {
	pause := time.Second
	for first := true; ; first = false {
		start := time.Now()
		greeted, err := j.session(ctx)
		var exit *exec.ExitError
		switch {
		case ctx.Err() != nil:
			return nil
		case first && errors.As(err, &exit) && exit.ExitCode() == deskMissing:
			return fmt.Errorf("there is no fedsub on the PATH of %s's SSH sessions; give its path with --fedsub", j.Login.Destination)
		case errors.As(err, &exit) && exit.ExitCode() == deskRefused:
			return fmt.Errorf("%s refused this machine", j.Login.Destination)
		case first && !greeted:
			return fmt.Errorf("cannot reach fedsub on %s; `ssh %[1]s true` must work without a prompt", j.Login.Destination)
		case j.Test && err != nil:
			return errors.New("the trial round failed")
		case j.Test:
			return nil
		}
		pause = min(pause*3/2, 30*time.Second)
		if greeted && time.Since(start) > pause {
			pause = time.Second
		}
		j.Log.Infof("the connection to %s has ended; dialling again in %s", j.Login.Destination, pause.Round(time.Second))
		if sys.Real().Clock.Sleep(ctx, pause) != nil {
			return nil
		}
	}
}

func (j Join) session(ctx context.Context) (greeted bool, err error) {
	line, err := j.commandLine()
	if err != nil {
		return false, err
	}
	ssh, err := j.Login.Command(ctx, line)
	if err != nil {
		return false, err
	}
	ssh.Stderr = j.Remarks
	toDesk, inErr := ssh.StdinPipe()
	fromDesk, outErr := ssh.StdoutPipe()
	if err := errors.Join(inErr, outErr, ssh.Start()); err != nil {
		return false, err
	}
	lines := bufio.NewReader(fromDesk)
	for err == nil && !greeted {
		line, err = lines.ReadString('\n')
		greeted = line == DeskGreeting+"\n"
	}
	if greeted {
		if err := j.Server.Serve(ctx, lines, toDesk); err != nil {
			j.Log.Debug(err)
		}
	}
	_ = toDesk.Close()
	// A desk that is still there leaves at the end of its input. A dead line would hold ssh for long.
	defer time.AfterFunc(20*time.Second, func() { _ = ssh.Process.Kill() }).Stop()
	return greeted, ssh.Wait()
}

// commandLine works whatever the user's login shell is, and keeps the paths as text.
func (j Join) commandLine() (string, error) {
	const script = `PATH=$PATH:$HOME/.local/bin:$HOME/bin:$HOME/go/bin; [ -z "$1" ] || export FEDSUB_HOME="$1"; shift; exec "$@"`
	program := j.Program
	if program == "" {
		program = "fedsub"
	}
	words := []string{"sh", "-c", script, "sh", j.Home, strings.TrimPrefix(program, "~/"), "desk"}
	if j.Test {
		words = append(words, "--test")
	}
	for i, word := range words {
		var err error
		words[i], err = syntax.Quote(word, syntax.LangPOSIX)
		if err != nil {
			return "", fmt.Errorf("%q cannot be passed over SSH: %w", word, err)
		}
	}
	return strings.Join(words, " "), nil
}
