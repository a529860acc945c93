package command

import (
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/sys/orphans"
)

// companionGrace is the time between a companion's SIGHUP and its SIGKILL.
const companionGrace = 2 * time.Second

// Streams are a companion's standard input, output and error.
type Streams struct {
	In, Out, Err *os.File
	// Terminal means that all three are one terminal, which becomes the companion's controlling one.
	Terminal bool
}

// Companion is a process that a user runs beside a worker's command, such as a shell. It is started as
// the command is, but gets no warnings, is not measured, and cannot take the command's tasks.
type Companion struct{ process *process }

// StartCompanion starts s.Command with the variables of a task.
func StartCompanion(s Setup, task map[string]string, streams Streams) (*Companion, error) {
	if streams.Terminal && s.Container != nil && s.Container.Runtime == "pyxis" {
		container := *s.Container
		container.Options = append(slices.Clone(container.Options), "--pty")
		s.Container = &container
	}
	cmd, err := prepare(s, task, "")
	if err != nil {
		return nil, err
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = streams.In, streams.Out, streams.Err
	// A session of its own also makes it the leader of a process group.
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Setsid = false, true
	cmd.SysProcAttr.Setctty = streams.Terminal
	p := &process{exited: make(chan struct{})}
	if err := p.start(cmd, orphans.StartCompanion); err != nil {
		return nil, err
	}
	return &Companion{p}, nil
}

// Exited is closed when the companion's first process has ended.
func (c *Companion) Exited() <-chan struct{} { return c.process.exited }

// Outcome says how it ended, once Exited is closed.
func (c *Companion) Outcome() Outcome { return c.process.outcome }

// HangUp ends the companion and its process groups, as the loss of a terminal would.
func (c *Companion) HangUp() { c.process.endGroups(syscall.SIGHUP, companionGrace, nil) }

// EndCompanionOrphans ends what companions have left outside their groups. It is for after the command's own end.
func EndCompanionOrphans() { orphans.End(syscall.SIGHUP, companionGrace, killWait) }
