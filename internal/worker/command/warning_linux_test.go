package command

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// warningScripts save on SIGUSR1 or on SIGTERM. "both" is ready once one of each is, and takes the
// words that start the first as its arguments. Like torchrun, it passes on only SIGTERM.
var warningScripts = map[string]string{
	"on-usr1": "trap 'echo warned' USR1; trap exit TERM; : >usr1; " + idle,
	"on-term": "trap 'echo saved; exit' TERM; : >term; " + idle,
	"both": `"$@" sh on-usr1 & first=$!; sh on-term & trap 'kill $first; wait; echo launcher ended; exit' TERM
		until [ -e usr1 ] && [ -e term ]; do sleep 0.01; done; echo ready; wait`,
}

// warnThenStop checks that the warning reaches its handler, and that the rest live to see SIGTERM.
func warnThenStop(b *bench) {
	b.Helper()
	for name, text := range warningScripts {
		b.write(name, text, 0o644)
	}
	r := b.runner()
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	ended := b.background(ctx, r, nil)
	r.Warn()
	testenv.Await(b.TB, "the warning", func() bool { return strings.Contains(b.log(), "warned") || len(ended) > 0 })
	stop()
	out := <-ended
	for _, want := range []string{"warned", "saved", "launcher ended"} {
		b.expect(out, "was stopped", want)
	}
}

func TestWarningReachesOnlyItsHandlers(t *testing.T) {
	testenv.Need(t, "bash", "setsid")
	for name, command := range map[string]spec.Command{
		"a list":                     list("sh", "both"),
		"a string":                   sh("sh both; true"),
		"a session of its own":       list("sh", "both", "setsid"),
		"a pipeline":                 sh("sh both | (trap '' TERM; exec cat)"),
		"a script with an EXIT trap": list("bash", "-c", "trap : EXIT; sh both; true"),
	} {
		t.Run(name, func(t *testing.T) { warnThenStop(newBench(t, command)) })
	}
}

func TestWarningReachesATrapBesideSetup(t *testing.T) {
	b := newBench(t, sh("trap 'echo own trap' USR1; sh both & wait; wait"))
	b.Setup.Setup = "A=1"
	warnThenStop(b)
	b.expect(Outcome{}, "", "own trap")
}

func TestForwardersAreNotWarned(t *testing.T) {
	b := newBench(t, list("./mpirun", "-c", "sh both & trap 'kill -USR1 $!' USR1; wait; wait"))
	must(t, os.Symlink("/bin/sh", b.Workdir+"/mpirun"))
	warnThenStop(b)
}

func TestWarningInAContainer(t *testing.T) {
	testenv.Need(t, "apptainer")
	if os.Getuid() == 0 {
		rerunUnprivileged(t)
		return
	}
	for _, options := range [][]string{nil, {"--containall"}} {
		b := contained(t, newBench(t, list("sh", "both")))
		b.Container.Options = options
		warnThenStop(b)
	}
}
