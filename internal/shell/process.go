package shell

import (
	"errors"
	"fmt"
	"maps"
	"os"

	"github.com/creack/pty"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/worker/command"
)

// startShell becomes a shell that reads no start-up file, since such files change PATH and the like.
// The prompt is set here, because the shell that runs the setup lines drops it. Apptainer's
// PROMPT_COMMAND would replace it.
const startShell = `unset PROMPT_COMMAND; PS1="($FEDSUB_GROUP.$FEDSUB_RANK) "
if command -v bash >/dev/null; then PS1="$PS1"'\w \$ ' exec bash --norc; fi
PS1="$PS1"'$ ' exec /bin/sh`

// process is a session's command, with this side's ends of its pipes or of its terminal.
type process struct {
	*command.Companion
	input   *os.File
	outputs map[frameKind]*os.File
	// hasTerminal means that input and the only output are one file, the terminal's master.
	hasTerminal bool
}

func start(request Request, setup command.Setup, task map[string]string) (*process, error) {
	setup.Command = commandOf(request)
	env := map[string]string{}
	maps.Copy(env, task)
	p := &process{}
	var streams command.Streams
	var err error
	if request.Terminal != nil {
		env["TERM"] = request.Terminal.Type
		streams, err = p.openTerminal(request.Terminal.Size)
	} else {
		streams, err = p.openPipes()
	}
	if err == nil {
		p.Companion, err = command.StartCompanion(setup, env, streams)
	}
	closeAll(streams.In, streams.Out, streams.Err)
	if err != nil {
		p.closeFiles()
		return nil, err
	}
	return p, nil
}

func commandOf(request Request) spec.Command {
	if len(request.Argv) == 0 {
		return spec.Command{Argv: []string{"/bin/sh", "-c", startShell}}
	}
	var argv []string
	for _, word := range request.Argv {
		argv = append(argv, string(word))
	}
	return spec.Command{Argv: argv}
}

func (p *process) openTerminal(size Size) (command.Streams, error) {
	master, terminal, err := pty.Open()
	if err != nil {
		return command.Streams{}, fmt.Errorf("the worker's machine has no terminal to give (%w); with </dev/null a command runs without one", err)
	}
	p.input, p.hasTerminal = master, true
	p.outputs = map[frameKind]*os.File{kindOutput: master}
	p.resize(size)
	return command.Streams{In: terminal, Out: terminal, Err: terminal, Terminal: true}, nil
}

func (p *process) openPipes() (streams command.Streams, err error) {
	var inErr, outErr, errErr error
	p.outputs = map[frameKind]*os.File{}
	streams.In, p.input, inErr = os.Pipe()
	p.outputs[kindOutput], streams.Out, outErr = os.Pipe()
	p.outputs[kindErrors], streams.Err, errErr = os.Pipe()
	return streams, errors.Join(inErr, outErr, errErr)
}

func (p *process) resize(size Size) {
	if p.hasTerminal {
		_ = pty.Setsize(p.input, &pty.Winsize{Rows: size.Rows, Cols: size.Columns}) // The command may have ended.
	}
}

// endInput leaves a terminal open, since output still comes through it.
func (p *process) endInput() {
	if !p.hasTerminal {
		closeAll(p.input)
	}
}

func (p *process) closeFiles() { closeAll(p.input, p.outputs[kindOutput], p.outputs[kindErrors]) }

// closeAll takes files that are nil, or closed already.
func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
