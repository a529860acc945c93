package walkthrough_test

import (
	"bufio"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/vast/vasttest"
)

// reader is someone who types in what a page says.
type reader struct{ *rig.Rig }

func newReader(t *testing.T) *reader {
	python := testenv.Python(t, "torch")
	testenv.Need(t, "jq")
	r := &reader{Rig: rig.OnLab(t, lab.Start(t, "PartitionName=short Nodes=ALL MaxTime=1:00:00"), nil)}
	rig.Must(t, os.CopyFS(r.Dir, os.DirFS("testdata/project")))
	rig.Must(t, os.CopyFS(r.Path("examples"), os.DirFS(root+"/examples")))
	standIns, err := filepath.Abs("testdata/bin")
	rig.Must(t, err)
	remotePath := "PATH=" + rig.Bin(t) + ":" + filepath.Dir(python) + ":/usr/bin:/bin"
	host := box.Start(t, box.Options{Name: "box1", GPUs: 1, Hide: []string{r.Root}, Env: []string{remotePath}})
	market, err := vasttest.Start(vasttest.Config{Machines: true, Hide: []string{r.Root}, Env: []string{remotePath}})
	rig.Must(t, err)
	t.Cleanup(func() { _ = market.Close() })
	r.Configure(rig.Quick + fmt.Sprintf("defaults: {precheck: 'true'}\nssh_options: [-F, %q]\nhosts: [{ssh: box1}]\n", host.Config))
	r.Env = append(r.Env, "PATH="+standIns+":"+rig.Bin(t)+":"+os.Getenv("PATH"), "VAST_URL="+market.URL, "VAST_API_KEY="+market.Key,
		"USER=reader", "HF_TOKEN=made-up-token", "WANDB_API_KEY=made-up-key", "REGISTRY_TOKEN=made-up-login",
		"HF_HUB_OFFLINE=1", "HF_HUB_DISABLE_TELEMETRY=1", "OMP_NUM_THREADS=1")
	return r
}

var (
	federateSection = regexp.MustCompile(`(?m)^federate:.*\n( .*\n)*`)
	workKey         = regexp.MustCompile(`\b(command|script):`)
)

// runSpec gives a command to a spec that shows only some keys.
func (r *reader) runSpec(text string) {
	r.T.Helper()
	text = strings.ReplaceAll(text, "/datasets/", r.Path("datasets")+"/")
	words := []string{"submit", r.Write("page.yaml", text)}
	if !workKey.MatchString(federateSection.ReplaceAllString(text, "")) {
		words = append(words, "--set", "command=python train.py")
	}
	if federateSection.MatchString(text) {
		words = append(words, "--set", "federate.rounds=2")
	}
	result := r.Run(words...)
	if result.Code == 0 {
		result = r.Run(append([]string{"wait", "--timeout", "5m"}, strings.Fields(result.Stdout)...)...)
	}
	if result.Code != 0 {
		r.T.Errorf("this spec ends with code %d:\n%s\n%s", result.Code, text, result.Stderr)
	}
}

// runPython uses the Python of TensorBoard's environment, which has pandas.
func (r *reader) runPython(text string) {
	r.T.Helper()
	testenv.Need(r.T, "tensorboard")
	program, _ := exec.LookPath("tensorboard")
	r.submitDigits()
	r.mustSucceed(filepath.Join(filepath.Dir(program), "python") + " " + r.Write("notebook.py", text))
}

func (r *reader) runConsole(text string) {
	r.T.Helper()
	line, printed, _ := strings.Cut(strings.TrimPrefix(text, "$ "), "\n")
	out, err := r.shell(line).CombinedOutput()
	rig.Must(r.T, err)
	rig.Mentions(r.T, string(out), slices.Collect(strings.Lines(printed))...)
}

var (
	subcommand = regexp.MustCompile(`\bfedsub ([a-z]+)`)
	namesARun  = regexp.MustCompile(`\bfedsub \w+ (RUN|digits)\b`)
	wordRun    = regexp.MustCompile(`\bRUN\b`)
)

func (r *reader) runCommand(line string) {
	r.T.Helper()
	if strings.HasPrefix(line, "ssh ") {
		r.tunnelFromLaptop(line)
		return
	}
	if namesARun.MatchString(line) {
		r.submitDigits()
	}
	line = wordRun.ReplaceAllString(line, "digits")
	var command string
	if match := subcommand.FindStringSubmatch(line); match != nil {
		command = match[1]
	}
	switch command {
	case "serve", "rehearse":
		r.mustAnswer(line)
	case "shell", "finish":
		id := r.startHeldRun()
		r.mustSucceed(line)
		r.Expect(0, "cancel", id)
	case "resume":
		r.Expect(0, "cancel", r.startHeldRun())
		r.mustSucceed(line)
		r.Expect(0, "cancel", "digits")
	case "recover":
		r.damageDigits()
		r.mustSucceed(line)
	default:
		r.mustSucceed(line)
	}
}

// submitDigits finishes a run named digits, unless the page has submitted one.
func (r *reader) submitDigits() {
	if r.Run("status", "digits").Code != 0 {
		r.Expect(0, "submit", filepath.Join(r.Root, "project", "digits.yaml"), "--wait")
	}
}

// startHeldRun starts a new run named digits, whose four workers and evaluator stay in their third tasks.
func (r *reader) startHeldRun() (id string) {
	spec := filepath.Join(r.Root, "project", "digits.yaml")
	id = strings.TrimSpace(r.Expect(0, "submit", spec, "--set", "sweep=null", "--set", "env.HOLD_IN_ROUND=3").Stdout)
	r.Await(id, "the third round", func(s *view.Status) bool {
		return s.Round == 2 && !slices.ContainsFunc(s.Workers, func(w view.Worker) bool { return w.State != record.Running })
	})
	return id
}

// damageDigits leaves a run named digits with two rounds done, and without its state.
func (r *reader) damageDigits() {
	id := r.startHeldRun()
	r.Expect(0, "cancel", id)
	rig.Must(r.T, os.RemoveAll(r.Open(id).Path("state")))
}

func (r *reader) shell(line string) *exec.Cmd {
	cmd := exec.Command("bash", "-eo", "pipefail", "-c", line)
	cmd.Dir, cmd.Env = r.Dir, r.Env
	return cmd
}

// mustSucceed runs a line, and stays in the folder that it has changed to.
func (r *reader) mustSucceed(line string) {
	r.T.Helper()
	folder := filepath.Join(r.Root, "folder")
	out, err := r.shell(line + "\nlast=$?; printf %s \"$PWD\" >" + folder + "; exit $last").CombinedOutput()
	if err != nil {
		r.T.Errorf("%s: %v\n%s", line, err, out[max(len(out)-2000, 0):])
	}
	r.Dir = cmp.Or(r.Read(folder), r.Dir)
}

// mustAnswer runs a command that serves until it is interrupted, and first prints where.
func (r *reader) mustAnswer(line string) {
	r.T.Helper()
	cmd := r.shell("exec " + line)
	out, err := cmd.StdoutPipe()
	rig.Must(r.T, err)
	rig.Must(r.T, cmd.Start())
	lines, found := bufio.NewScanner(out), false
	for !found && lines.Scan() {
		found = strings.Contains(lines.Text(), "http://127.0.0.1:")
	}
	_ = cmd.Process.Signal(os.Interrupt)
	if err := cmd.Wait(); err != nil || !found {
		r.T.Errorf("%s printed no address, or ended with %v", line, err)
	}
}
