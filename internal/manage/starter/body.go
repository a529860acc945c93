package starter

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// convertBody makes the script's commands the spec's. It reports whether they are now those of
// each task, because the script ended in its only srun; otherwise they run once, as they did.
func (c *conversion) convertBody(name, body string) (perTask bool) {
	shell := c.interpreter
	if len(shell) > 1 && path.Base(shell[0]) == "env" {
		shell = slices.DeleteFunc(slices.Clone(shell[1:]), func(word string) bool { return word == "-S" })
	}
	if len(shell) > 0 && !slices.Contains([]string{"bash", "sh", "dash"}, path.Base(shell[0])) {
		c.Command = append(shell, name)
		c.note(1, "the script is not for bash, so the spec runs the file itself: keep it, and take any srun out of it")
		return false
	}
	body = strings.Trim(body, "\n") + "\n"
	for _, flag := range shell[min(1, len(shell)):] {
		if setFlags.MatchString(flag) {
			body = "set " + flag + "\n" + body
		} else {
			c.note(1, "the shell's option %s is left out: commands start with the environment of fedsub submit", flag)
		}
	}
	c.Command = body

	file, err := syntax.NewParser().Parse(strings.NewReader(body), "")
	if err != nil {
		c.note(0, "the commands are copied unchecked, since they could not be parsed: %v", err)
		return false
	}
	launchers := c.survey(file)
	if len(launchers) == 0 {
		return false
	}
	only := launchers[0]
	last := file.Stmts[len(file.Stmts)-1]
	endsScript := last.Cmd == only && !last.Background
	if len(launchers) == 1 && program(only) == "srun" && endsScript {
		if command := afterOptions(only.Args[1:]); len(command) > 0 {
			from, to := only.Args[0].Pos().Offset(), command[0].Pos().Offset()
			c.dropSrunOptions(body, only.Args[1:len(only.Args)-len(command)])
			c.Command = body[:from] + body[to:]
			if len(file.Stmts) > 1 {
				c.note(0, "srun is gone, since fedsub starts the workers; the lines before it now run in each of them")
			}
			return true
		}
	}
	c.note(0, "the script starts tasks itself with %s, which cannot work inside a worker; make each such step a group, with count and after", program(only))
	return false
}

var setFlags = regexp.MustCompile(`^-[euxv]+$`)

func program(call *syntax.CallExpr) string {
	if len(call.Args) == 0 {
		return ""
	}
	return path.Base(call.Args[0].Lit())
}

// survey returns the calls that start tasks, and notes a script that expects arguments.
func (c *conversion) survey(file *syntax.File) (launchers []*syntax.CallExpr) {
	usesArguments, functionEnd := false, uint(0)
	syntax.Walk(file, func(n syntax.Node) bool {
		switch n := n.(type) {
		case *syntax.FuncDecl:
			functionEnd = max(functionEnd, n.End().Offset())
		case *syntax.CallExpr:
			// Behind a wrapper too, as in "exec srun" or "timeout 1h mpirun".
			for i := range n.Args {
				call := n
				if i > 0 {
					call = &syntax.CallExpr{Args: n.Args[i:]}
				}
				isLauncher := slices.Contains([]string{"srun", "mpirun", "mpiexec"}, program(call))
				isRun := i == 0 || slices.Contains(wrappers, program(n))
				if isLauncher && isRun {
					launchers = append(launchers, call)
					break
				}
			}
		case *syntax.ParamExp:
			usesArguments = usesArguments || n.Param != nil && argument.MatchString(n.Param.Value) && n.Pos().Offset() >= functionEnd
		}
		return true
	})
	if usesArguments {
		c.note(0, "the script reads its own name or arguments ($0, $1, $@), and a spec has none; use variables under env")
	}
	return launchers
}

var (
	wrappers = []string{"exec", "env", "timeout", "time", "nohup", "nice", "stdbuf", "command", "eval"}
	argument = regexp.MustCompile(`^(\d+|[@*#])$`)
)

// srunSwitches are srun's options that take no value, or only one that is attached.
var srunSwitches = strings.Fields(`-l --label -u --unbuffered -v -vv -vvv --verbose -Q --quiet -K --kill-on-bad-exit -k --no-kill
	-O --overcommit -s --oversubscribe -E --preserve-env -X --disable-status --exclusive --exact --overlap --pty --contiguous
	--container-remap-root --container-writable --container-mount-home --no-container-mount-home`)

// afterOptions returns the command among srun's arguments, or nothing if a variable may hide
// options or the file of --multi-prog.
func afterOptions(args []*syntax.Word) []*syntax.Word {
	for len(args) > 0 {
		start, isLiteral := args[0].Parts[0].(*syntax.Lit)
		switch {
		case !isLiteral || start.Value == "--multi-prog":
			return nil
		case !strings.HasPrefix(start.Value, "-"):
			return args
		}
		attached := strings.Contains(start.Value, "=") || len(args[0].Parts) > 1 || len(start.Value) > 2 && start.Value[1] != '-'
		if attached || start.Value == "--" || slices.Contains(srunSwitches, start.Value) {
			args = args[1:]
		} else {
			args = args[min(2, len(args)):]
		}
	}
	return nil
}

func (c *conversion) dropSrunOptions(body string, options []*syntax.Word) {
	words := make([]string, len(options))
	for i, option := range options {
		words[i] = body[option.Pos().Offset():option.End().Offset()]
	}
	if len(words) > 0 {
		c.note(0, "srun's options are left out (%s); check count and resources", strings.Join(words, " "))
	}
}

var slurmVariable = regexp.MustCompile(`\bSLURM_[A-Z_]+`)

// convertVariables gives the script those of Slurm's variables whose meaning a worker still has.
func (c *conversion) convertVariables(body string) {
	rank, size := "$FEDSUB_RANK", "$FEDSUB_WORLD_SIZE"
	if c.Gang == "" {
		rank, size = "0", "1" // the workers of an array were separate jobs
	}
	standIns := map[string]string{
		"SLURM_PROCID":        rank,
		"SLURM_NTASKS":        size,
		"SLURM_CPUS_PER_TASK": fmt.Sprint(max(1, c.Resources.CPUs)),
		"SLURM_JOB_NAME":      "$FEDSUB_RUN",
	}
	if c.Workdir == "" {
		standIns["SLURM_SUBMIT_DIR"] = `"$PWD"`
	}
	var others []string
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slurmVariable.FindAllString(body, -1)))) {
		if word, ok := standIns[name]; ok {
			c.exports = append(c.exports, name+"="+word)
		} else if name != arrayIndex {
			others = append(others, name)
		}
	}
	if len(others) > 0 {
		c.note(0, "workers may share a job or run outside Slurm, so check the use of %s; FEDSUB_RUN and FEDSUB_RANK name a worker, and a gang gets MASTER_ADDR",
			strings.Join(others, ", "))
	}
}
