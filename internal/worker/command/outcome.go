package command

import (
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

// signalBase plus a signal's number is the exit code that shells report for a death by it.
const signalBase = 128

// Outcome says how a task ended.
type Outcome struct {
	// ExitCode is 128+n after signal n. It is nil if the command did not start, or lives on.
	ExitCode *int `json:"exit_code,omitempty"`
	// Failure is empty for success. Otherwise it completes the sentence "the command ...".
	Failure string `json:"failure,omitempty"`
	// Stopped says that the context ended the task. That is never a success.
	Stopped bool `json:"stopped,omitempty"`
	// Versions are those that fedsub.py reported, by package name.
	Versions map[string]string `json:"versions,omitempty"`
}

func (o Outcome) stopped() Outcome {
	o.Stopped, o.Failure = true, "was stopped"
	return o
}

func outcomeOf(status syscall.WaitStatus) Outcome {
	code, failure := status.ExitStatus(), ""
	if status.Signaled() {
		code, failure = signalBase+int(status.Signal()), "was killed by "+signalName(status.Signal())
	} else if code != 0 {
		failure = fmt.Sprintf("exited with code %d", code)
	}
	switch code {
	case 126:
		failure += " (often: a program is not executable)"
	case 127:
		failure += " (often: a program was not found)"
	case signalBase + int(syscall.SIGKILL):
		failure += " (often: out of memory)"
	}
	return Outcome{ExitCode: &code, Failure: failure}
}

func signalName(sig syscall.Signal) string {
	if name := unix.SignalName(sig); name != "" {
		return name
	}
	return fmt.Sprintf("signal %d", sig)
}
