package command

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/worker/gpu"
)

var (
	gpuVariables = []string{"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"}
	// ownVariables are those that fedsub sets without the prefix FEDSUB_.
	ownVariables = slices.Concat(gpuVariables, []string{
		"PYTHONPATH", "PYTHONUNBUFFERED", "OMP_NUM_THREADS",
		"MASTER_ADDR", "MASTER_PORT", "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE",
	})
)

// lingerTraps make the shell in a container leave last when it is stopped. In a PID namespace its
// end kills every other process at once, and they would lose their grace.
const lingerTraps = "trap 'wait; exit 129' HUP; trap 'wait; exit 130' INT; trap 'wait; exit 143' TERM; "

type mount struct {
	source, target string
	readOnly       bool
}

// contain returns the runtimes that could run the command in its container, and their arguments.
func contain(s Setup, env environment) (programs, args []string, err error) {
	mounts, err := mountsOf(s)
	if err != nil {
		return nil, nil, err
	}
	inner := s.Command.Argv
	if len(inner) == 0 {
		const pick = `if command -v bash >/dev/null; then exec bash --norc -c "$1"; fi; exec /bin/sh -c "$1"`
		inner = []string{"/bin/sh", "-c", pick, "sh", warningTraps + lingerTraps + s.Command.Shell}
	}
	forward := slices.DeleteFunc(slices.Sorted(maps.Keys(env)), func(name string) bool {
		return !strings.HasPrefix(name, "FEDSUB_") && !slices.Contains(ownVariables, name) && !slices.Contains(s.Forward, name)
	})
	switch runtime := s.Container.Runtime; runtime {
	case "pyxis":
		args, err = pyxis(s, env, mounts, forward)
		return []string{"srun"}, slices.Concat(args, inner), err
	case "apptainer", "singularity":
		programs = []string{runtime}
	default:
		programs = []string{"apptainer", "singularity"}
	}
	args, err = apptainer(s, env, mounts, forward)
	return programs, slices.Concat(args, inner), err
}

// mountsOf lists the workdir, fedsub's paths and the user's source[:target[:ro|rw]], with a folder
// before what is mounted inside it.
func mountsOf(s Setup) ([]mount, error) {
	byTarget := map[string]mount{}
	for _, path := range append([]string{s.Workdir}, s.Mounts...) {
		if path != "" && path != "/" {
			byTarget[path] = mount{source: path, target: path}
		}
	}
	for _, text := range s.Container.Mounts {
		source, rest, _ := strings.Cut(text, ":")
		target, mode, _ := strings.Cut(rest, ":")
		if !filepath.IsAbs(source) {
			source = filepath.Join(s.Workdir, source)
		}
		target = cmp.Or(target, source)
		if !filepath.IsAbs(target) || mode != "" && mode != "ro" && mode != "rw" {
			return nil, fmt.Errorf("container mount %q: write /source, /source:/target or /source:/target:ro", text)
		}
		byTarget[target] = mount{source, target, mode == "ro"}
	}
	return slices.SortedFunc(maps.Values(byTarget), func(a, b mount) int { return cmp.Compare(a.target, b.target) }), nil
}

// apptainer also serves Singularity. Both evaluate --env as shell text and split it at commas,
// whereas a prefixed variable arrives untouched under --no-eval.
func apptainer(s Setup, env environment, mounts []mount, forward []string) ([]string, error) {
	for _, name := range forward {
		env["APPTAINERENV_"+name], env["SINGULARITYENV_"+name] = env[name], env[name]
	}
	args := []string{"exec", "--no-eval"}
	if s.GPUs && gpu.AMD() {
		args = append(args, "--rocm")
	} else if s.GPUs {
		args = append(args, "--nv")
	}
	for _, m := range mounts {
		if err := m.refuse("\n\r", "Apptainer"); err != nil {
			return nil, err
		}
		// --mount takes a CSV record, so unlike --bind it can carry commas and colons.
		record := "type=bind," + csvField("source="+m.source) + "," + csvField("destination="+m.target)
		if m.readOnly {
			record += ",ro"
		}
		args = append(args, "--mount", record)
	}
	if s.Workdir != "" {
		args = append(args, "--pwd", s.Workdir)
	}
	return slices.Concat(args, s.Container.Options, []string{s.Container.Image}), nil
}

func csvField(text string) string { return `"` + strings.ReplaceAll(text, `"`, `""`) + `"` }

// outerStepVariable matches what describes the agent's own step. srun would take these for options, and fail on them.
var outerStepVariable = regexp.MustCompile(`^SLURM_(DISTRIBUTION|HOSTFILE|ARBITRARY_NODELIST|NTASKS_PER_\w+|(CPU|MEM)_BIND\w*)$`)

// pyxis runs the container as a step of the agent's own job, on this node.
func pyxis(s Setup, env environment, mounts []mount, forward []string) ([]string, error) {
	job, node := os.Getenv("SLURM_JOB_ID"), os.Getenv("SLURMD_NODENAME")
	if job == "" || node == "" {
		return nil, errors.New("pyxis works only inside a Slurm job; use backend: slurm, or runtime: apptainer")
	}
	if conf := os.Getenv("SLURM_CONF"); conf != "" {
		env["SLURM_CONF"] = conf
	}
	maps.DeleteFunc(env, func(name, _ string) bool { return outerStepVariable.MatchString(name) })
	var pairs []string
	for _, m := range mounts {
		if err := m.refuse(",: \t\n\r\\", "pyxis"); err != nil {
			return nil, err
		}
		pair := m.source + ":" + m.target
		if m.readOnly {
			pair += ":ro"
		}
		pairs = append(pairs, pair)
	}
	args := slices.Concat([]string{
		"--jobid=" + job, "--overlap", "--ntasks=1", "--nodes=1", "-w", node, "--export=ALL",
		"--container-image=" + s.Container.Image,
		"--container-mounts=" + strings.Join(pairs, ","),
		"--container-workdir=" + s.Workdir,
		"--container-env=" + strings.Join(forward, ","),
	}, s.Container.Options, []string{"env"})
	for _, name := range gpuVariables { // srun resets these to the whole step's
		if value, ok := env[name]; ok {
			args = append(args, name+"="+value)
		}
	}
	return args, nil
}

func (m mount) refuse(characters, runtime string) error {
	for _, path := range []string{m.source, m.target} {
		if i := strings.IndexAny(path, characters); i >= 0 {
			return fmt.Errorf("%s cannot mount %q because of its %q; rename the folder", runtime, path, path[i])
		}
	}
	return nil
}
