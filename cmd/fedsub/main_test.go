package main

import (
	"errors"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

// TestScripts runs the users' stories in testdata/script against the real program, without Slurm.
// They have three commands of their own:
//
//	exits CODE COMMAND...      runs a command, which must exit with that code
//	save NAME                  puts the last command's output in a variable
//	await PATTERN COMMAND...   repeats a command until its output matches
func TestScripts(t *testing.T) {
	rig.Bin(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Setup: func(env *testscript.Env) error {
			env.Values["t"] = env.T()
			env.Vars = append(env.Vars, rig.New(env.T().(testing.TB)).Env...)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				code, exit := 0, new(exec.ExitError)
				if err := ts.Exec(args[1], args[2:]...); errors.As(err, &exit) {
					code = exit.ExitCode()
				} else {
					ts.Check(err)
				}
				if strconv.Itoa(code) != args[0] {
					ts.Fatalf("it exited %d", code)
				}
			},
			"save": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
			},
			"await": func(ts *testscript.TestScript, _ bool, args []string) {
				pattern := regexp.MustCompile("(?m)" + args[0])
				testenv.Await(ts.Value("t").(testing.TB), args[0], func() bool {
					return ts.Exec(args[1], args[2:]...) == nil && pattern.MatchString(ts.ReadFile("stdout"))
				})
			},
		},
	})
}
