package shell

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/multiprog"
	"github.com/fedsub/fedsub/slurm"
)

// BridgeCommand is the command of fedsub that calls Bridge.
const BridgeCommand = "shell-bridge"

// bridgeGreeting is the line with which a bridge begins. What comes before it is from the site's prolog.
const bridgeGreeting = "fedsub-shell\n"

// Bridge is the task of a Step. It forwards its standard streams to the socket of the worker's agent.
func Bridge(ctx context.Context, socket string, in io.Reader, out io.Writer) {
	_, _ = io.WriteString(out, "\n"+bridgeGreeting) // If srun has gone, the forwarding ends at once.
	agent, err := whileOpening(ctx, func() (io.ReadWriteCloser, error) { return Dial(socket) })
	if err != nil {
		Refuse(out, "its agent does not answer on the node: "+err.Error())
		return
	}
	Forward(struct {
		io.Reader
		io.Writer
	}{in, out}, agent)
}

// Step is a step of a Slurm job that leads to one of its workers. The step only carries the session,
// so it does not matter whether the worker is a task of another step, or the batch script itself.
type Step struct {
	Client slurm.Client
	// Job is as the worker's attempt has it: 12, an array's element 12_3, or either with ";cluster".
	Job  slurm.JobID
	Node string
	// Program is a fedsub that the node can run.
	Program string
	Socket  string
}

// Open starts the step, and returns the stream to the worker's agent.
func (s Step) Open(ctx context.Context) (io.ReadWriteCloser, error) {
	job, err := s.findJob(ctx)
	if err != nil {
		return nil, err
	}
	stream := &stepStream{}
	stream.srun = s.command(context.WithoutCancel(ctx), "srun", slices.Concat(job, []string{
		"--overlap", "--nodes=1", "--ntasks=1", "--nodelist=" + s.Node, "--cpus-per-task=1", "--mem=0", "--gres=none",
		"--cpu-bind=none", "--mpi=none", "--unbuffered", "--quiet", "--chdir=/", "--export=NONE", "--job-name=fedsub-shell",
		s.Program, BridgeCommand, s.Socket,
	})...)
	if err := stream.start(); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	for {
		line, err := stream.ReadString('\n')
		if line == bridgeGreeting {
			return stream, nil
		}
		if err != nil {
			_ = stream.Close()
			return nil, fmt.Errorf("srun could not start a step in job %s: %s", s.Job.Number(), oneLine(stream.said.String()))
		}
	}
}

// findJob returns the options that name the job to srun. That takes an array's element only by a
// number of its own, and must be told which component of a heterogeneous job has the node.
func (s Step) findJob(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	squeue := s.command(ctx, "squeue", "--noheader", "--all", "--states=running", "--jobs="+s.Job.Number(), "--Format=JobID:|,JobArrayID:|,NodeList:")
	var said bytes.Buffer
	squeue.Stderr = &said
	rows, err := squeue.Output()
	if err != nil {
		return nil, fmt.Errorf("squeue cannot find job %s (%w): %s", s.Job.Number(), err, oneLine(said.String()))
	}
	options := optionsForNode(string(rows), s.Node)
	if options == nil {
		return nil, fmt.Errorf("job %s is not running on %s", s.Job.Number(), s.Node)
	}
	return options, nil
}

// optionsForNode picks the job that has a node, from rows such as "15|12_3|a1" and "14|13+1|v[1-2]".
func optionsForNode(rows, node string) []string {
	for row := range strings.Lines(rows) {
		fields := strings.Split(strings.TrimSpace(row), "|")
		if len(fields) != 3 {
			continue
		}
		number, id, nodeList := fields[0], fields[1], fields[2]
		if nodes, _ := multiprog.Expand(nodeList); !slices.Contains(nodes, node) {
			continue
		}
		if leader, component, heterogeneous := strings.Cut(id, "+"); heterogeneous {
			return []string{"--jobid=" + leader, "--het-group=" + component}
		}
		return []string{"--jobid=" + number}
	}
	return nil
}

// command returns one of Slurm's commands, for the job's cluster.
func (s Step) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	if cluster := s.Job.Cluster(); cluster != "" {
		args = append([]string{"--clusters=" + cluster}, args...)
	}
	cmd := exec.CommandContext(ctx, filepath.Join(s.Client.Dir, program), args...)
	cmd.Env = slurm.CleanEnv(s.Client.Env)
	cmd.WaitDelay = time.Second // A child of a site's wrapper script may keep the pipes open.
	return cmd
}

func oneLine(text string) string {
	return strings.ReplaceAll(strings.TrimSpace(text), "\n", "; ")
}

// stepStream is the standard streams of a running srun.
type stepStream struct {
	*bufio.Reader
	io.WriteCloser
	srun *exec.Cmd
	// said is srun's standard error, which may be read after Close.
	said    bytes.Buffer
	closing sync.Once
}

func (s *stepStream) start() error {
	// In the terminal's process group, srun would take Ctrl-C for itself.
	s.srun.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	s.srun.Stderr = &s.said
	in, inErr := s.srun.StdinPipe()
	out, outErr := s.srun.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	s.WriteCloser, s.Reader = in, bufio.NewReader(out)
	return s.srun.Start()
}

// Close ends the bridge's input, at which it leaves. An srun that stays is told to end its step.
func (s *stepStream) Close() error {
	s.closing.Do(func() {
		_ = s.WriteCloser.Close()
		signalAfter := func(wait time.Duration, signal os.Signal) *time.Timer {
			return time.AfterFunc(wait, func() { _ = s.srun.Process.Signal(signal) })
		}
		defer signalAfter(3*time.Second, syscall.SIGTERM).Stop()
		defer signalAfter(6*time.Second, syscall.SIGKILL).Stop()
		_ = s.srun.Wait() // The command's exit status has come in a frame.
	})
	return nil
}
