// Package slurm is a client for Slurm's own commands: it submits, queries and cancels jobs, and
// lists nodes and partitions. It reads the text output of Slurm 22.05 to 25.11, because the JSON
// output is partly missing in the former and changed shape on the way to the latter.
package slurm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// defaultTimeout is well above the 10 seconds that Slurm's commands take to give up by themselves.
const defaultTimeout = time.Minute

// Client runs Slurm's commands. The zero value is ready to use, also from several goroutines.
type Client struct {
	// Env is the environment of the commands and of submitted jobs, before CleanEnv.
	// Nil means this process's.
	Env []string
	// Timeout bounds each command. Zero means one minute.
	Timeout time.Duration
	// Dir is the folder that holds the commands. If empty, they are found on the PATH of Env,
	// then on this process's.
	Dir string
	// NoHold has Submit queue jobs free to start. It is for a site where Release gives ErrReleaseRefused.
	NoHold bool
}

var slurmVariable = regexp.MustCompile(`^((SBATCH|SQUEUE|SINFO|SACCT|SCANCEL|SCONTROL|SALLOC|SRUN|SLURMD?)_` +
	`|((CUDA|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK)=)`)

// CleanEnv returns env without the variables that silently change Slurm's commands: a user's
// SQUEUE_PARTITION hides live jobs, SBATCH_* overrule a script, and an enclosing job's SLURM_* and
// GPU lists leak into a new one. The variables that say how to reach the cluster stay.
func CleanEnv(env []string) []string {
	clean := make([]string, 0, len(env))
	for _, entry := range env {
		name, _, _ := strings.Cut(entry, "=")
		if name == "SLURM_CONF" || name == "SLURM_CONF_SERVER" || name == "SLURM_JWT" || !slurmVariable.MatchString(entry) {
			clean = append(clean, entry)
		}
	}
	return clean
}

// Version returns the version of the commands, such as "22.05.8".
func (c Client) Version(ctx context.Context) (string, error) {
	out, err := c.run(ctx, "sbatch", "--version")
	if err != nil {
		return "", err
	}
	match := regexp.MustCompile(`(?m)^slurm\S* (\d+\.\d+\S*)`).FindStringSubmatch(out)
	if match == nil {
		return "", fmt.Errorf("sbatch --version: no version in %q", oneLine(out))
	}
	return match[1], nil
}

// failure is a command that did not succeed.
type failure struct {
	program string
	output  string // standard error, or standard output if that was empty
	started bool
	exited  bool // it ended by itself, not by a signal or the deadline
	cause   error
}

func (f *failure) Error() string {
	said := oneLine(strings.ReplaceAll(f.output, f.program+": error: ", ""))
	switch {
	case said == "":
		return fmt.Sprintf("%s: %v", f.program, f.cause)
	case f.exited:
		return f.program + ": " + said
	}
	return fmt.Sprintf("%s: %v: %s", f.program, f.cause, said)
}

func (f *failure) Unwrap() error { return f.cause }

func (f *failure) Is(target error) bool {
	return target == ErrUnreachable && f.program != "sbatch" && f.exited && unreachable.MatchString(f.output)
}

// said reports whether err is a command that ended by itself with a message that matches.
func said(err error, message *regexp.Regexp) bool {
	var f *failure
	return errors.As(err, &f) && f.exited && message.MatchString(f.output)
}

// oneLine fits a command's output into an error. The end is kept, as it holds the verdict.
func oneLine(text string) string {
	const limit = 1000
	lines := strings.FieldsFunc(strings.TrimSpace(text), func(r rune) bool { return r == '\n' || r == '\r' })
	text = strings.Join(lines, "; ")
	if len(text) > limit {
		text = "..." + strings.ToValidUTF8(text[len(text)-limit:], "")
	}
	return text
}

// run returns a command's standard output. Its error is always a *failure.
func (c Client) run(ctx context.Context, program string, args ...string) (string, error) {
	return c.runIn(ctx, "", nil, program, args...)
}

// runIn is run in a folder, and with variables that are not cleaned.
func (c Client) runIn(ctx context.Context, folder string, variables []string, program string, args ...string) (string, error) {
	timeout := cmp.Or(c.Timeout, defaultTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer in %v: %w", timeout, context.DeadlineExceeded))
	defer cancel()

	env := c.Env
	if env == nil {
		env = os.Environ()
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, c.find(program), args...)
	cmd.Dir, cmd.Env = folder, append(CleanEnv(env), variables...)
	if program != "sbatch" { // whose environment becomes the job's
		cmd.Env = append(cmd.Env, "SLURM_TIME_FORMAT=%s") // the default is local time with no zone
		cmd.Env = append(cmd.Env, "SLURM_BITSTR_LEN=0")   // or an array's indexes are cut at 64 characters
	}
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.WaitDelay = time.Second // a child of a site's wrapper script may keep the pipes open
	err := cmd.Run()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return stdout.String(), nil
	}
	f := &failure{program: program, output: cmp.Or(stderr.String(), stdout.String()), started: cmd.Process != nil, cause: err}
	f.exited = cmd.ProcessState != nil && cmd.ProcessState.Exited()
	if !f.exited && ctx.Err() != nil {
		f.cause = context.Cause(ctx)
	}
	return stdout.String(), f
}

func (c Client) find(program string) string {
	if c.Dir != "" {
		return c.Dir + string(filepath.Separator) + program
	}
	var search string
	for _, entry := range c.Env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			search = value
		}
	}
	for _, dir := range filepath.SplitList(search) {
		if path, err := exec.LookPath(filepath.Join(dir, program)); err == nil && filepath.IsAbs(path) {
			return path
		}
	}
	return program
}
