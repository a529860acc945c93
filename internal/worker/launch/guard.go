package launch

import (
	"bufio"
	"fmt"
	"os"
	"strconv"
	"sync/atomic"
	"syscall"
)

// supervisorSocket is the descriptor of the agent's end of the socket that runAgent makes.
const supervisorSocket = 3

// Guard is the agent's side of runAgent. If the supervisor dies, ticks take the job for gone, so the
// agent kills its command and dies too.
type Guard struct {
	supervisor *os.File
	group      atomic.Int64
	// signals are those that the supervisor of a script has passed on.
	signals chan syscall.Signal
}

// NewGuard starts watching the supervisor.
func NewGuard() *Guard {
	syscall.CloseOnExec(supervisorSocket)
	g := &Guard{supervisor: os.NewFile(supervisorSocket, "supervisor"), signals: make(chan syscall.Signal, 64)}
	go func() {
		for lines := bufio.NewScanner(g.supervisor); lines.Scan(); {
			number, _ := strconv.Atoi(lines.Text())
			select {
			case g.signals <- syscall.Signal(number):
			default: // nothing may keep this loop from seeing the supervisor's end
			}
		}
		killGroup(g.command())
		os.Exit(1)
	}()
	return g
}

// Watch is to be told of each command's process group, and of 0 when that is gone.
func (g *Guard) Watch(pgid int) {
	before := g.group.Swap(int64(pgid))
	if before == int64(pgid) {
		return // a resident command is named for every task, and the supervisor need not wake for that
	}
	_, _ = fmt.Fprintln(g.supervisor, pgid)
}

// killedLine tells the supervisor that a signal has killed the script, which an exit code cannot.
const killedLine = "killed"

func (g *Guard) reportKilled() { _, _ = fmt.Fprintln(g.supervisor, killedLine) }

func (g *Guard) command() int { return int(g.group.Load()) }

// killGroup does nothing for group 0, which stands for no command.
func killGroup(group int) {
	if group > 1 {
		_ = syscall.Kill(-group, syscall.SIGKILL)
	}
}
