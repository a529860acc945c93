package command

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
)

// invocation returns the program and arguments that run the command. It may add variables to env.
func invocation(s Setup, env environment) (path string, argv []string, err error) {
	if s.Command.IsZero() {
		return "", nil, errors.New("the command is empty")
	}
	// programs are alternatives, of which the first that exists runs with args.
	var programs, args []string
	switch {
	case s.Container != nil:
		programs, args, err = contain(s, env)
		if err != nil {
			return "", nil, err
		}
	case len(s.Command.Argv) > 0:
		programs, args = s.Command.Argv[:1], s.Command.Argv[1:]
	default:
		return shell(s, env, s.Command.Shell)
	}
	if s.Setup != "" { // it may change PATH, so the shell does the search
		return shell(s, env, execFirst(programs, args))
	}
	for _, program := range programs {
		path, err = env.find(program, s.Workdir)
		if err == nil {
			return path, append([]string{program}, args...), nil
		}
	}
	if s.Container != nil {
		err = fmt.Errorf("%s was not found on PATH; load it in setup", strings.Join(programs, " or "))
	}
	return "", nil, err
}

// shell returns the call of bash, or else sh, that runs the setup lines and then script.
func shell(s Setup, env environment, script string) (path string, argv []string, err error) {
	for _, name := range []string{"bash", "/bin/bash"} {
		path, err = env.find(name, s.Workdir)
		if err == nil {
			// Without --norc, bash reads ~/.bashrc when it believes that sshd started it.
			return path, []string{"bash", "--norc", "-c", warningTraps + bashSetup(s.Setup) + script}, nil
		}
	}
	return "/bin/sh", []string{"sh", "-c", warningTraps + shSetup(s.Setup) + script}, nil
}

// warningTraps keep a shell alive through a warning that its child handles. If the child died of
// the signal instead, the script must not go on as though that step had finished. The trap also
// interrupts the script's own wait, so it waits for background children in its place.
var warningTraps = warningTrap(syscall.SIGUSR1) + warningTrap(syscall.SIGUSR2)

func warningTrap(sig syscall.Signal) string {
	return fmt.Sprintf("trap '[ $? -ne %[1]d ] || { wait; exit %[1]d; }' %[2]s; ",
		signalBase+int(sig), strings.TrimPrefix(signalName(sig), "SIG"))
}

// bashSetup ends the shell at the first failing line. Unlike set -e it ignores what happens inside
// functions and sourced files: module and conda are not written for that.
func bashSetup(lines string) string {
	if lines == "" {
		return ""
	}
	const fail = `fedsub_code=$?; [ -n "${BASH_SOURCE:-}" ] || ` +
		`{ echo "fedsub: setup failed with code $fedsub_code: $BASH_COMMAND" >&2; exit $fedsub_code; }`
	return "trap " + quote(fail) + " ERR; " + evaluate(lines) + "trap - ERR; "
}

func shSetup(lines string) string {
	if lines == "" {
		return ""
	}
	return "set -e; " + evaluate(lines) + "set +e; "
}

// evaluate keeps an open quote in the lines from swallowing the command, and a last line such as
// "test -f x && . x" from counting as a failure. An "exit 0" among them must not pass for the
// command's success. That trap disarms itself, since the lines may have set one of their own.
func evaluate(lines string) string {
	const early = `[ "$?${fedsub_ready:-}" != 0 ] || { echo "fedsub: setup ended the shell before the command" >&2; exit 1; }`
	return "trap " + quote(early) + " EXIT; eval " + quote(lines+"\n\n:") + "; fedsub_ready=yes; "
}

// execFirst is a script that becomes the first of the programs that exists.
func execFirst(programs, args []string) string {
	var script, tail strings.Builder
	for _, arg := range args {
		tail.WriteString(" " + quote(arg))
	}
	last := len(programs) - 1
	for _, program := range programs[:last] {
		fmt.Fprintf(&script, "if command -v %[1]s >/dev/null; then exec %[1]s%[2]s; fi; ", quote(program), &tail)
	}
	return script.String() + "exec " + quote(programs[last]) + tail.String()
}

// quote makes text one word for any POSIX shell, whatever its bytes.
func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
