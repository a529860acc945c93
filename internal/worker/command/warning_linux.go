package command

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/fedsub/fedsub/internal/sys/orphans"
)

// forwarders are launchers that catch SIGUSR1 only to pass it on. Their children would then get it
// twice, or die of it.
var forwarders = []string{
	"starter", "starter-suid", "appinit", "sinit", // Apptainer and Singularity
	"mpirun", "mpiexec", "orterun", "prterun", "mpirun.openmpi", "mpiexec.openmpi", "mpiexec.hydra", "hydra_pmi_proxy",
	"tini", "dumb-init", "timeout", "uv",
}

// warningHandlers returns the processes of the command with that pid which handle SIGUSR1, in
// whatever group or session they are. known is false if /proc cannot be read.
func warningHandlers(command int) (pids []int, known bool) {
	all := liveProcesses()
	groups := append(orphans.Groups(), command)
	tree := processTree{command: command, children: map[int][]int{}, seen: map[int]bool{}}
	for _, p := range all {
		tree.children[p.parent] = append(tree.children[p.parent], p.pid)
	}
	for _, p := range all {
		if slices.Contains(groups, p.group) {
			tree.search(p.pid)
		}
	}
	return tree.handlers, len(all) > 0
}

// processTree is a search for the processes that handle SIGUSR1.
type processTree struct {
	command  int
	children map[int][]int
	// seen holds the result of search for each process that it has visited.
	seen     map[int]bool
	handlers []int
}

// search adds a process and its descendants to the handlers, as far as they are that. It reports whether any is.
func (t *processTree) search(pid int) (found bool) {
	if found, visited := t.seen[pid]; visited {
		return found
	}
	t.seen[pid] = false
	if pid != t.command && orphans.IsDetachedFedsub(pid) {
		return false // it is another run's job, with a time limit of its own
	}
	for _, child := range t.children[pid] {
		found = t.search(child) || found
	}
	s := readSignalState(pid)
	// The shell around a string is sure to have a trap. Another that may have none must not end
	// the command while a program under it is saving.
	mayCutSavingShort := found && s.isBashWithExitTrap() && !isOwnShell(pid)
	if s.handlesWarning() && !slices.Contains(forwarders, s.program) && !mayCutSavingShort {
		t.handlers = append(t.handlers, pid)
		found = true
	}
	t.seen[pid] = found
	return found
}

// isOwnShell recognises the shell that runs a string, inside a container or not.
func isOwnShell(pid int) bool {
	arguments, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return strings.Contains(string(arguments), warningTraps)
}

// signalSet has bit n-1 set for signal n.
type signalSet uint64

func (s signalSet) has(sig syscall.Signal) bool { return s&(1<<(sig-1)) != 0 }

// signalState is what a process does with signals.
type signalState struct {
	program         string
	caught, blocked signalSet
}

// readSignalState returns the zero state for a process that has ended.
func readSignalState(pid int) (s signalState) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	for line := range strings.Lines(string(status)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":\t")
		bits, _ := strconv.ParseUint(value, 16, 64)
		switch name {
		case "Name":
			s.program = value
		case "SigCgt":
			s.caught = signalSet(bits)
		case "SigBlk":
			s.blocked = signalSet(bits)
		}
	}
	return s
}

// handlesWarning is also true of a process that blocks SIGUSR1 to read it from a signalfd. One that
// blocks SIGSYS too has blocked everything for a moment, as around a fork, and would die afterwards.
func (s signalState) handlesWarning() bool {
	readsIt := s.blocked.has(syscall.SIGUSR1) && !s.blocked.has(syscall.SIGSYS)
	return s.caught.has(syscall.SIGUSR1) || readsIt
}

// isBashWithExitTrap goes by a signal that no script traps. To run an EXIT trap, bash catches every
// deadly signal and then dies of it, so whether it also has a trap for SIGUSR1 cannot be seen.
func (s signalState) isBashWithExitTrap() bool {
	// Go programs catch everything too, but unlike bash that includes SIGURG.
	return s.caught.has(syscall.SIGVTALRM) && s.caught.has(syscall.SIGSYS) && !s.caught.has(syscall.SIGURG)
}
