package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/shell"
	"github.com/fedsub/fedsub/internal/store"
)

// These exit codes are those of shells.
const (
	exitNotStarted = 127
	exitBrokenPipe = 128 + int(syscall.SIGPIPE)
)

var _ = register(&cli.Command{
	Name: "shell", Category: categoryLook, Usage: "Open a shell, or run a command, beside a running worker", ArgsUsage: "RUN [-- COMMAND...]",
	Description: `It runs on the worker's machine, with its variables, GPUs, folder, setup and container, and
ends when the worker does. It has a terminal if fedsub has one. fedsub exits with its status.

Examples:
  fedsub shell digits
  fedsub shell digits --rank 3 -- nvidia-smi
  fedsub shell digits -- sh -c 'ls $FEDSUB_STATE'`,
	Flags: []cli.Flag{
		&cli.IntFlag{Name: "rank", Usage: "the worker's `RANK`", DefaultText: "the first that is running"},
		&cli.StringFlag{Name: "group", Usage: "the worker's `GROUP`"},
	},
	Action: openShell,
})

// A later fedsub starts this from the copy that a run keeps, so its argument is a promise.
var _ = register(&cli.Command{
	Name: shell.BridgeCommand, Hidden: true, ArgsUsage: "SOCKET",
	Action: func(c *cli.Context) error {
		// Slurm sends a job's warnings to all its steps.
		signal.Ignore(syscall.SIGUSR1, syscall.SIGUSR2)
		shell.Bridge(c.Context, c.Args().First(), os.Stdin, os.Stdout)
		return nil
	},
})

func openShell(c *cli.Context) error {
	ref, argv, err := shellArguments(c)
	if err != nil {
		return err
	}
	a, err := openApp(c, false)
	if err != nil {
		return err
	}
	r, err := a.Home.Find(ref)
	if err != nil {
		return err
	}
	id, attempt, err := chooseRunningWorker(c, r)
	if err != nil {
		return err
	}
	ctx, stop := catchHangUp(c.Context)
	defer stop()
	stream, err := connect(ctx, a, r, id, attempt)
	if err != nil {
		return fmt.Errorf("cannot open a shell beside %s: %w; see `fedsub status %s`", id, err, r.ID)
	}
	defer stream.Close()
	if !c.IsSet("rank") && len(r.Workers()) > 1 {
		log.Infof("beside %s, on %s", id, attempt.Host)
	}
	return shellExit(runSession(ctx, c, stream, argv))
}

func shellArguments(c *cli.Context) (ref string, argv []string, err error) {
	before := c.Args().Slice()
	if at := slices.Index(before, dashes); at >= 0 {
		before, argv = before[:at], before[at+1:]
	}
	switch {
	case len(before) == 0:
		return "", nil, usageError(c, "name a run, by its id, the start of its id, or its name")
	case len(before) > 1:
		return "", nil, usageError(c, "name only one run, and write a command after --")
	}
	return before[0], argv, nil
}

// chooseRunningWorker returns the first worker that the flags allow and that has a live attempt.
func chooseRunningWorker(c *cli.Context, r *store.Run) (id record.WorkerID, attempt *record.Attempt, err error) {
	candidates, err := chooseWorkers(c, r)
	if err != nil {
		return id, nil, err
	}
	for _, candidate := range candidates {
		worker, err := r.Worker(candidate).Read()
		switch {
		case err != nil:
			return id, nil, err
		case !worker.Value.Last().Live():
			continue
		case attempt != nil:
			return id, nil, usageError(c, "both %s and %s are running; choose with --group", id, candidate)
		}
		id, attempt = candidate, worker.Value.Last()
		if !c.IsSet("rank") {
			break
		}
	}
	switch {
	case attempt != nil:
		return id, attempt, nil
	case len(candidates) == 1:
		return id, nil, fmt.Errorf("%s is not running; `fedsub status %s` says why", candidates[0], r.ID)
	}
	return id, nil, fmt.Errorf("none of the %d workers is running; `fedsub status %s` says why", len(candidates), r.ID)
}

// connect returns a stream whose far end is ready.
func connect(ctx context.Context, a *app.App, r *store.Run, id record.WorkerID, attempt *record.Attempt) (io.ReadWriteCloser, error) {
	remark := time.AfterFunc(5*time.Second, func() { log.Infof("waiting for %s, on %s, to answer", id, attempt.Host) })
	defer remark.Stop()
	stream, err := a.ReachWorker(ctx, r, id, attempt)
	if ctx.Err() != nil && err != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		return nil, err
	}
	_, err = unlessInterrupted(ctx, func() (ready bool, err error) { return true, shell.AwaitReady(stream) })
	if err != nil {
		_ = stream.Close()
		return nil, err
	}
	return stream, nil
}

func runSession(ctx context.Context, c *cli.Context, stream io.ReadWriter, argv []string) (code int, err error) {
	var request shell.Request
	for _, word := range argv {
		request.Argv = append(request.Argv, []byte(word))
	}
	console := shell.Console{In: os.Stdin, Out: c.App.Writer, Err: c.App.ErrWriter}
	// A terminal has one output and changes line ends, so any redirection means that pipes are wanted.
	if isTerminal(console.In) && isTerminal(console.Out) && isTerminal(console.Err) {
		before, err := term.MakeRaw(syscall.Stdin)
		if err != nil {
			return 0, fmt.Errorf("set up the terminal: %w", err)
		}
		defer func() { _ = term.Restore(syscall.Stdin, before) }()
		console.Resized = watchTerminalSize()
		request.Terminal = &shell.Terminal{Type: os.Getenv("TERM"), Size: terminalSize()}
	}
	return unlessInterrupted(ctx, func() (int, error) { return shell.Run(stream, request, console) })
}

func isTerminal(stream any) bool {
	file, isFile := stream.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

func terminalSize() shell.Size {
	columns, rows, _ := term.GetSize(syscall.Stdout) // Zero is a terminal's own way to say that it does not know.
	return shell.Size{Rows: uint16(rows), Columns: uint16(columns)}
}

// watchTerminalSize gives each new size, for as long as the program lives.
func watchTerminalSize() <-chan shell.Size {
	changes, sizes := make(chan os.Signal, 1), make(chan shell.Size)
	signal.Notify(changes, syscall.SIGWINCH)
	go func() {
		for range changes {
			sizes <- terminalSize()
		}
	}()
	return sizes
}

// shellExit makes a session's end that of fedsub.
func shellExit(code int, err error) error {
	switch {
	case errors.Is(err, shell.ErrNotStarted):
		return exitError{exitNotStarted, err.Error()}
	case errors.Is(err, syscall.EPIPE):
		return exitError{code: exitBrokenPipe}
	case err != nil || code == 0:
		return err
	}
	return exitError{code: code}
}
