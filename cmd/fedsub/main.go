// Command fedsub runs batch jobs and federated training on Slurm, vast.ai and your own machines.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/hashicorp/go-multierror"
	"github.com/sirupsen/logrus"
	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/agent"
)

// Exit codes.
const (
	exitFailure = 1 // fedsub could not do it
	exitUsage   = 2 // bad usage or spec
	exitErrored = 3
	exitAborted = 4
	exitTimeout = 5
	// exitInterrupted is the shell's code for Ctrl-C.
	exitInterrupted = 130
)

// commands holds every command. Each file registers its own.
var commands []*cli.Command

func register(c *cli.Command) *cli.Command {
	commands = append(commands, c)
	return c
}

// log writes remarks to standard error.
var log = logrus.New()

func main() {
	sys.SpareProcessor()
	os.Exit(run(os.Args, os.Stdout, os.Stderr))
}

func run(args []string, stdout, stderr io.Writer) int {
	app.FillEnvironment()
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	// Later signals are ignored: Slurm sends SIGTERM twice, and clean-up is quick.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		<-signals
		cancel(agent.ErrSignalled)
	}()
	root := newRoot(stdout, stderr)
	log.SetOutput(stderr)
	log.SetFormatter(remarkFormatter{})
	err := root.RunContext(ctx, reorder(root, args))
	if err != nil && err.Error() != "" && !errors.Is(err, agent.ErrSignalled) {
		for line := range strings.Lines(strings.TrimSpace(err.Error())) {
			fmt.Fprintln(stderr, "fedsub:", tty.CleanLine(strings.TrimRight(line, "\n")))
		}
	}
	return exitCode(err)
}

func newRoot(stdout, stderr io.Writer) *cli.App {
	slices.SortFunc(commands, helpOrder)
	root := &cli.App{
		Name: "fedsub", Version: version(), Usage: "batch jobs and federated training on Slurm, vast.ai and your own machines",
		Description: startHere, Writer: stdout, ErrWriter: stderr, Commands: commands, DisableSliceFlagSeparator: true,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "log-level", Value: "info", EnvVars: []string{"FEDSUB_LOG_LEVEL"}, Usage: "how much to remark on standard error: debug, info, warn or error"},
			&cli.StringFlag{Name: "log-format", Value: "text", EnvVars: []string{"FEDSUB_LOG_FORMAT"}, Usage: "text or json"},
		},
		Before:         setUpLog,
		Action:         unknownCommand,
		ExitErrHandler: func(*cli.Context, error) {},
		OnUsageError:   onUsageError,
	}
	var handle func([]*cli.Command)
	handle = func(commands []*cli.Command) {
		for _, c := range commands {
			c.OnUsageError, c.HideHelpCommand = onUsageError, true
			handle(c.Subcommands)
		}
	}
	handle(commands)
	return root
}

// exitError ends the program with a code. Without a message it prints nothing.
type exitError struct {
	code    int
	message string
}

func (e exitError) Error() string { return e.message }

// usageError is a mistake in the command line.
func usageError(c *cli.Context, format string, args ...any) error {
	return exitError{exitUsage, fmt.Sprintf(format, args...) + "; see `" + c.Command.HelpName + " --help`"}
}

// noProblems begins a list of errors that is printed one a line.
func noProblems() *multierror.Error {
	return &multierror.Error{ErrorFormat: func(errs []error) string { return errors.Join(errs...).Error() }}
}

func exitCode(err error) int {
	var exit exitError
	var badSpec *spec.Error
	var refusal app.Refusal
	var unknownTopic cli.ExitCoder
	switch {
	case err == nil:
		return 0
	case errors.As(err, &exit):
		return exit.code
	case errors.Is(err, agent.ErrSignalled):
		return exitInterrupted
	case errors.As(err, &badSpec), errors.As(err, &refusal), errors.Is(err, store.ErrNoRun), errors.Is(err, control.ErrMisuse):
		return exitUsage
	case errors.As(err, &unknownTopic) && strings.HasPrefix(err.Error(), "No help topic"):
		return exitUsage
	}
	return exitFailure
}
