// Package orphans ends the processes that a user's command leaves behind outside its process group,
// such as a child that has called setsid.
//
// After Adopt, Linux hands this process every descendant whose parent dies. Its children are then of
// three sorts: helpers such as squeue, which stay in its own process group; those that it started
// through this package; and orphans. Elsewhere, and without Adopt, there are no orphans to end.
package orphans

import (
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

// children is the state of this process, to which adoption applies as a whole.
var children = struct {
	sync.Mutex
	adopting bool
	// started holds the processes that os/exec waits for. The value is true for a user's command.
	started map[int]bool
	// unadopted counts the calls of RunUnadopted that are under way.
	unadopted int
	// reapedCPU is the time of the orphans that have been reaped, and of all that they waited for.
	reapedCPU time.Duration
}{started: map[int]bool{}}

// Adopt makes this process the parent of its descendants' orphans, and reaps those that exit. From
// then on it must start any child that gets a process group of its own with StartCommand,
// StartCompanion, RunUnadopted or sys.Detach.
func Adopt() {
	children.Lock()
	defer children.Unlock()
	children.adopting = setSubreaper(true)
	if !children.adopting {
		return
	}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	go func() {
		for range exits {
			children.Lock()
			reapAndList()
			children.Unlock()
			time.Sleep(100 * time.Millisecond) // so that a burst of exits costs one pass
		}
	}()
}

// StartCommand starts a user's command. The caller must call wait in the place of cmd.Wait.
func StartCommand(cmd *exec.Cmd) (wait func() error, err error) { return start(cmd, true) }

// StartCompanion starts a process that a user runs beside the command. It is no orphan, and does not hold up End.
func StartCompanion(cmd *exec.Cmd) (wait func() error, err error) { return start(cmd, false) }

// RunUnadopted runs a program whose children may outlive it, as those of mail do.
func RunUnadopted(cmd *exec.Cmd) error {
	countUnadopted(+1)
	defer countUnadopted(-1)
	wait, err := start(cmd, false)
	if err != nil {
		return err
	}
	return wait()
}

func countUnadopted(change int) {
	children.Lock()
	defer children.Unlock()
	children.unadopted += change
	if children.adopting {
		setSubreaper(children.unadopted == 0)
	}
}

func start(cmd *exec.Cmd, isCommand bool) (wait func() error, err error) {
	// The lock keeps the new child from being taken for an orphan before it is on record.
	children.Lock()
	defer children.Unlock()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	pid := cmd.Process.Pid
	children.started[pid] = isCommand
	return func() error {
		err := cmd.Wait()
		children.Lock()
		defer children.Unlock()
		delete(children.started, pid)
		return err
	}, nil
}

// End sends sig to the process group of each orphan, and SIGKILL after grace. It returns when none
// is left, or killWait after that. While a command runs it does nothing, as they may be that one's.
func End(sig syscall.Signal, grace, killWait time.Duration) {
	killAt := time.Now().Add(grace)
	signalled := map[int]bool{}
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		groups, settled := leftovers()
		if settled && len(groups) == 0 || time.Since(killAt) > killWait {
			return
		}
		for _, group := range groups {
			if !signalled[group] {
				signalled[group] = true
				_ = syscall.Kill(-group, sig)
				_ = syscall.Kill(-group, syscall.SIGCONT) // a suspended process cannot act on sig
			}
			if time.Now().After(killAt) {
				_ = syscall.Kill(-group, syscall.SIGKILL)
			}
		}
		time.Sleep(pause)
	}
}

// Groups returns the process groups of the orphans that live.
func Groups() []int { return groupsOf(Processes()) }

// Processes returns the orphans that live.
func Processes() []int {
	children.Lock()
	defer children.Unlock()
	if !children.adopting {
		return nil
	}
	pids, _ := reapAndList()
	return pids
}

// ReapedCPU returns the CPU time of all the orphans that have ended.
func ReapedCPU() time.Duration {
	children.Lock()
	defer children.Unlock()
	return children.reapedCPU
}

func groupsOf(pids []int) (groups []int) {
	for _, pid := range pids {
		if group, err := syscall.Getpgid(pid); err == nil && group != syscall.Getpgrp() {
			groups = append(groups, group)
		}
	}
	return groups
}

// leftovers returns the groups that End is to end. If settled is false, there may be more.
func leftovers() (groups []int, settled bool) {
	children.Lock()
	defer children.Unlock()
	if !children.adopting {
		return nil, true
	}
	for _, isCommand := range children.started {
		if isCommand {
			return nil, true
		}
	}
	pids, reaped := reapAndList()
	// An orphan that has just exited may have handed over children of its own after they were listed.
	return groupsOf(pids), !reaped
}

// reapAndList reaps the orphans that have exited, and returns the others.
// The caller holds the lock.
func reapAndList() (pids []int, reapedAny bool) {
	for _, pid := range possibleChildren() {
		_, started := children.started[pid]
		group, err := syscall.Getpgid(pid)
		if started || err != nil || group == syscall.Getpgrp() {
			continue
		}
		var used syscall.Rusage
		exited, err := syscall.Wait4(pid, nil, syscall.WNOHANG, &used)
		switch {
		case err != nil: // it is another process's child
		case exited == pid:
			reapedAny = true
			children.reapedCPU += time.Duration(used.Utime.Nano() + used.Stime.Nano())
		case !IsDetachedFedsub(pid):
			pids = append(pids, pid)
		}
	}
	return pids, reapedAny
}
