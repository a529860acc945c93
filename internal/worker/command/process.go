package command

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/sys/orphans"
)

// killWait bounds the wait after SIGKILL, which a process stuck in the kernel does not heed.
const killWait = 30 * time.Second

// process is one start of the command. Its pid is also its group's id.
type process struct {
	pid     int
	exited  chan struct{}
	outcome Outcome // set before exited closes
	relay   *relay  // nil without a log
	meter   Meter   // nil if it is not measured
}

// prepare returns the command, without its standard streams. agent is the resident protocol's address, if any.
func prepare(s Setup, task map[string]string, agent string) (*exec.Cmd, error) {
	if err := checkWorkdir(s.Workdir); err != nil {
		return nil, err
	}
	env := newEnvironment(s.Env)
	maps.Copy(env, task)
	delete(env, agentVariable) // that of an enclosing run
	if agent != "" {
		env[agentVariable] = agent
	}
	if s.Workdir != "" {
		env["PWD"] = s.Workdir
	}
	path, argv, err := invocation(s, env)
	if err != nil {
		return nil, err
	}
	return &exec.Cmd{Path: path, Args: argv, Dir: s.Workdir, Env: env.list(), SysProcAttr: processAttributes()}, nil
}

func startProcess(s Setup, task map[string]string, agent string, meter Meter) (*process, error) {
	cmd, err := prepare(s, task, agent)
	if err != nil {
		return nil, err
	}
	p := &process{exited: make(chan struct{}), meter: meter}
	if s.Streams != nil {
		cmd.Stdin, cmd.Stdout, cmd.Stderr = s.Streams[0], s.Streams[1], s.Streams[2]
	} else if s.Log != "" {
		var pipe *os.File
		p.relay, pipe, err = startRelay(s.Log, s.Masker())
		if err != nil {
			return nil, err
		}
		defer pipe.Close()
		cmd.Stdout, cmd.Stderr = pipe, pipe
	}
	if err := p.start(cmd, orphans.StartCommand); err != nil {
		return nil, err
	}
	return p, nil
}

// starter is one of package orphans' ways to start a process.
type starter func(*exec.Cmd) (wait func() error, err error)

func (p *process) start(cmd *exec.Cmd, start starter) error {
	started := make(chan error)
	go p.startAndWait(cmd, start, started)
	return explainExecError(cmd.Path, <-started)
}

func checkWorkdir(dir string) error {
	if dir == "" {
		return nil
	}
	info, err := stat(dir)
	if lookupFailed(err) {
		return fmt.Errorf("workdir: %w", err)
	}
	if err != nil || !info.IsDir() {
		return fmt.Errorf("workdir %s is not a folder that this machine can reach", dir)
	}
	return nil
}

// startAndWait starts cmd and waits for it on one thread: Linux sends the parent-death signal when the
// thread that forked ends, and Go may end any thread that no goroutine holds.
func (p *process) startAndWait(cmd *exec.Cmd, start starter, started chan<- error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	wait, err := start(cmd)
	if err != nil {
		started <- err
		return
	}
	p.pid = cmd.Process.Pid
	if p.meter != nil {
		p.meter.Started(p.pid)
	}
	started <- nil
	err = wait()
	if cmd.ProcessState == nil {
		p.outcome.Failure = "could not be waited for: " + err.Error()
	} else {
		p.outcome = outcomeOf(cmd.ProcessState.Sys().(syscall.WaitStatus))
	}
	if p.meter != nil && cmd.ProcessState != nil {
		p.meter.Ended(cmd.ProcessState)
	}
	close(p.exited)
}

// explainExecError words the kernel's refusal to run a file that exists.
func explainExecError(path string, err error) error {
	switch {
	case errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("%s is not a program for this machine; a script needs a first line such as #!/bin/sh", path)
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the interpreter of %s was not found; check its #! line, also for Windows line ends", path)
	case errors.Is(err, syscall.E2BIG):
		return errors.New("the command or a variable is too long; move the text into a file")
	}
	return err
}

// end sends sig to the process's group, and SIGKILL to whatever is left after grace.
//
// Some launchers, torchrun among them, give each child a group of its own and pass signals on.
// Those groups are found through their parents, or through peers if the launcher is dead. Whatever has left
// them all, as by setsid, is an orphan by the end, and gets the rest of the grace.
func (p *process) end(sig syscall.Signal, grace time.Duration, peers []int) {
	graceEnds := time.Now().Add(grace)
	p.endGroups(sig, grace, peers)
	orphans.End(sig, max(time.Until(graceEnds), 0), killWait)
}

// endGroups is end, but leaves orphans alone.
func (p *process) endGroups(sig syscall.Signal, grace time.Duration, peers []int) {
	groups := []int{p.pid}
	for _, pid := range peers {
		group, err := syscall.Getpgid(pid)
		leadsAGroup := err == nil && group == pid
		if leadsAGroup && group != p.pid && group != syscall.Getpgrp() {
			groups = append(groups, group)
		}
	}
	toSignal := groups
	if !p.hasExited() {
		toSignal = []int{p.pid} // a launcher that lives passes the signal on
		groups = append(groups, groupsBelow(p.pid)...)
	}
	for _, group := range toSignal {
		signalGroup(group, sig)
		signalGroup(group, syscall.SIGCONT) // a suspended process cannot act on sig
	}
	groups = p.awaitEmpty(groups, grace)
	if len(groups) > 0 {
		for _, group := range groups {
			signalGroup(group, syscall.SIGKILL)
		}
		p.awaitEmpty(groups, killWait)
	}
}

// awaitEmpty waits at most limit for the groups to empty, and returns those that have not.
func (p *process) awaitEmpty(groups []int, limit time.Duration) []int {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		groups = slices.DeleteFunc(groups, func(group int) bool {
			leaderNotWaitedFor := group == p.pid && !p.hasExited()
			return !leaderNotWaitedFor && !groupAlive(group)
		})
		if len(groups) == 0 || !time.Now().Before(deadline) {
			return groups
		}
		time.Sleep(min(pause, time.Until(deadline)))
	}
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func signalGroup(group int, sig syscall.Signal) {
	_ = syscall.Kill(-group, sig) // an empty group is no fault
}
