// Package runner is fedsub's side of a remote machine. A server answers the ferry's calls for as long
// as a connection lasts. A runner, a process of its own, holds each attempt's command, so that the
// command outlives dropped connections and dead ferries. The two talk through files:
//
//	~/.fedsub/work/INSTALLATION/state/RUN/     the FEDSUB_STATE folders
//	~/.fedsub/work/INSTALLATION/slotN-HOST/    one worker at a time; hosts may share their home folder
//	    server-PID.json                        the server whose ferry holds the slot
//	    code-HASH/                             a project's synced files, kept for its next run
//	    code-HASH.json                         how sync left them
//	    installed                              the lines of burst.install, once they have succeeded
//	    params.EXT                             the model
//	    params.EXT-origin.json                 the run's model that it stands for
//	    attempt-RUN.WORKER.N/                  plan.json, order.json, log, residuals/, and a folder for each order
package runner

import (
	"fmt"
	"path"
	"syscall"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/fedsub/fedsub/internal/worker/executor"
	"github.com/fedsub/fedsub/internal/worker/gpu"
)

// The methods of the server. Each is safe to repeat.
const (
	// MethodHello returns a Hello.
	MethodHello = "hello"
	// MethodPulse takes a Pulse.
	MethodPulse = "pulse"
	// MethodRoom returns the free bytes on the disk of the root. Older servers lack it.
	MethodRoom = "room"
	// MethodHold takes a slot, and kills the servers that were given it before. So a ferry that was
	// replaced while it was frozen cannot go on where it stood.
	MethodHold = "hold"
	// MethodEnter takes an Attempt, ends and removes every other in its slot, and returns whether
	// it has been started. With no Name it empties the slot.
	MethodEnter = "enter"
	// MethodStart takes a Start.
	MethodStart = "start"
	// MethodDo takes an Order, waits for it a while, and returns a Reply.
	MethodDo = "do"
	// MethodClear takes a Clear.
	MethodClear = "clear"
	// MethodMeasure takes a Clear, and returns only the number of bytes in its files.
	MethodMeasure = "measure"
	// MethodDropUnchanged takes an Attempt, and removes from its outputs what sync sent and the command left as it was.
	MethodDropUnchanged = "sift"
)

// The methods that carry a session of `fedsub shell` to a runner. They are not safe to repeat, and
// older servers lack them.
const (
	// MethodShellOpen takes an Attempt, and returns the session's id.
	MethodShellOpen = "shell-open"
	// MethodShellRead takes an id, and waits for bytes from the runner. None means that the session is over.
	MethodShellRead = "shell-read"
	// MethodShellWrite takes a ShellInput.
	MethodShellWrite = "shell-write"
	// MethodShellClose takes an id.
	MethodShellClose = "shell-close"
)

// ShellInput is bytes for the runner's end of a session.
type ShellInput struct {
	ID   int    `json:"id"`
	Data []byte `json:"data"`
}

// WatchdogOK is the verdict of a rental that has proved that it can destroy itself.
const WatchdogOK = "ok"

// Hello describes the machine.
type Hello struct {
	Protocol int        `json:"protocol"`
	Cards    []gpu.Card `json:"cards,omitempty"`
	// NoCards says why there are none.
	NoCards string `json:"no_cards,omitempty"`
	// Watchdog is a rental's verdict on whether it can destroy itself: WatchdogOK, the reason why
	// it cannot, or nothing while it does not know.
	Watchdog string `json:"watchdog,omitempty"`
	Offer    *Offer `json:"offer,omitempty"`
	// Room is as for MethodRoom.
	Room int64 `json:"room,omitempty"`
}

// Offer is what a machine that joins says of itself.
type Offer struct {
	Name     string `json:"name"`
	Identity string `json:"identity"`
	Slots    int    `json:"slots"`
	Shared   bool   `json:"shared,omitempty"`
	// Env stays on the machine.
	Env []string `json:"-"`
}

// Pulse shows the runner that the ferry is there, and passes on a rental's lease.
type Pulse struct {
	Slot  string        `json:"slot"`
	Lease time.Duration `json:"lease,omitempty"`
}

// Attempt names an attempt's folder. Like every path in a call, Slot is relative to the root.
type Attempt struct {
	Slot string `json:"slot"`
	Name string `json:"name,omitempty"`
}

const attemptPrefix = "attempt-"

// Dir is the attempt's folder.
func (a Attempt) Dir() string { return path.Join(a.Slot, attemptPrefix+a.Name) }

// Log is the file with the command's output.
func (a Attempt) Log() string { return path.Join(a.Dir(), "log") }

// OrderDir is the folder for the files of the order with that key.
func (a Attempt) OrderDir(key string) string { return path.Join(a.Dir(), orderFolder(key)) }

func orderFolder(key string) string { return fmt.Sprintf("%x", xxh3.HashString(key)) }

// Start starts an attempt's runner. Relative paths in the plan are taken from the root.
type Start struct {
	Attempt
	Plan executor.Plan `json:"plan"`
	// Code is the folder that sync has just filled.
	Code string `json:"code"`
	// Paths are variables that name paths under the root.
	Paths map[string]string `json:"paths,omitempty"`
	// Env is the machine's own variables, from the configuration.
	Env []string `json:"env,omitempty"`
	// Cards are the positions of the GPUs to show the command. With none it sees all.
	Cards []int `json:"cards,omitempty"`
	// Patience is how long the runner goes on without a pulse. Zero is for ever.
	Patience time.Duration `json:"patience,omitempty"`
}

// The keys of the orders that are no tasks.
const (
	KeyInstall = "install"
	KeyCheck   = "check"
	KeyClose   = "close"
)

// Order is what the runner should be doing. A key is carried out once, however often it is sent.
type Order struct {
	Attempt
	Task executor.Task `json:"task"`
	Warn bool          `json:"warn,omitempty"`
	// Stop asks for the order to be cut short, as a command.Stop does.
	Stop   bool           `json:"stop,omitempty"`
	Signal syscall.Signal `json:"signal,omitempty"`
	Spare  bool           `json:"spare,omitempty"`
}

// Reply says where an order stands.
type Reply struct {
	Done bool `json:"done,omitempty"`
	// Dead means that the runner is gone, and the order never will be done.
	Dead    bool             `json:"dead,omitempty"`
	Outcome executor.Outcome `json:"outcome"`
	// OutputSize is in bytes, or -1 if the task wrote no output.
	OutputSize     int64 `json:"output_size,omitempty"`
	OutputIsFolder bool  `json:"output_is_folder,omitempty"`
	// HandedInSize is the bytes in the task's Out.
	HandedInSize int64 `json:"handed_in_size,omitempty"`
}

// Clear takes a spec's outputs out of a code folder. Files that were neither fetched nor
// sent by sync are moved to the slot's folder "unfetched" instead of being deleted.
type Clear struct {
	Slot    string   `json:"slot"`
	Code    string   `json:"code"`
	Paths   []string `json:"paths"`
	Fetched bool     `json:"fetched,omitempty"`
}
