package templates

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"time"
	"unicode"

	"github.com/fedsub/fedsub/multiprog"
	"github.com/fedsub/fedsub/slurm"
)

//go:embed sbatch.sh.tmpl
var sbatchText string

var sbatchScript = template.Must(template.New("sbatch").Parse(sbatchText))

// Job is one Slurm job, whose tasks all start together.
type Job struct {
	// Name is the job's name, and the stem of its files' names.
	Name string
	// Dir is where the files will be written, and the job's working directory. Log collects the
	// output of the script and all tasks; its folder must exist. Both are absolute.
	Dir, Log string
	// Agent is the program that each task runs, with its arguments. Two numbers are appended,
	// whose sum is the task's index in the job, counted through the parts.
	Agent []string
	// Time is the limit, or 0 for the site's default.
	Time time.Duration
	// Begin and Deadline are in sbatch's syntax.
	Begin, Deadline string
	// After is a job that must end first, in whatever way. It replaces a --dependency among the
	// options.
	After slurm.JobID
	Parts []Part
}

// Part is a number of like tasks. Its figures are per task, and zero leaves them to the site.
type Part struct {
	Tasks, CPUs, MemoryMiB int
	// MemPerCPU always asks for memory with --mem-per-cpu. Otherwise that is used only where the
	// number of tasks on a node is not known, because --mem counts per node.
	MemPerCPU bool
	// Unbound lets each task see the GPUs of all of the part's tasks on its node.
	Unbound bool
	// GPUs are each task's own.
	GPUs                                int
	GPUType                             string
	Partition, Account, QOS, Constraint string
	// Exclude is a host list. For "only among these", put all the other nodes in it: sbatch's
	// --nodelist would mean "all of these".
	Exclude string
	// Options are further sbatch options; see CheckOptions.
	Options []string
	// Nodes, if set, pins each task to a host, in place of Exclude. Equal hosts are adjacent.
	Nodes []string
}

// File is a file to write in a job's Dir.
type File struct {
	Name    string
	Content []byte
}

// Files are all that a job needs. The first is the script to submit.
type Files []File

// Sbatch renders a job's script, multi-prog files and hostfiles. Slurm never requeues the job, and
// one task's exit does not end the others. The script fails if any task does.
//
// Several parts, or hosts with unequal numbers of tasks, make a heterogeneous job. Slurm gives each
// of its components nodes of its own, so parts can share a node only if they are pinned to it. An
// unpinned part without MemoryMiB inherits that of a part with more GPUs.
func Sbatch(job Job) (Files, error) {
	files, err := job.render()
	if err != nil {
		return nil, fmt.Errorf("render job %q: %w", job.Name, err)
	}
	return files, nil
}

func (job Job) render() (Files, error) {
	components, err := job.components()
	if err != nil {
		return nil, err
	}
	var script struct {
		Components [][]string
		Steps      []string
	}
	files := Files{{Name: job.Name + ".sbatch"}}
	add := func(extension string, content []byte) (quotedPath string) {
		name := fmt.Sprintf("%s.%d.%s", job.Name, len(script.Steps), extension)
		files = append(files, File{name, content})
		return shellWord(path.Join(job.Dir, name))
	}
	// sbatch refuses --mem in one component and --mem-per-cpu in another.
	perCPU := slices.ContainsFunc(components, component.needsMemPerCPU)
	for i, c := range components {
		script.Components = append(script.Components, job.directives(c, perCPU))
		for _, s := range c {
			words := append([]string{"srun"}, s.srunOptions(len(c) > 1)...)
			if len(components) > 1 { // one srun cannot combine --multi-prog with several components
				words = append(words, fmt.Sprintf("--het-group=%d", i))
			}
			if len(s.Nodes) > 0 {
				hostfile, err := multiprog.Hostfile(s.Nodes)
				if err != nil {
					return nil, err
				}
				words = slices.Insert(words, 0, "SLURM_HOSTFILE="+add("hosts", hostfile))
			}
			conf, err := multiprog.Render(multiprog.Program{
				Tasks: s.Tasks, Args: append(slices.Clone(job.Agent), strconv.Itoa(s.offset)), AppendRank: true,
			})
			if err != nil {
				return nil, err
			}
			words = append(words, "--multi-prog", add("conf", conf))
			script.Steps = append(script.Steps, strings.Join(words, " "))
		}
	}
	var text bytes.Buffer
	err = sbatchScript.Execute(&text, script)
	files[0].Content = text.Bytes()
	return files, err
}

func (job Job) check() error {
	switch {
	case job.Name == "" || len(job.Name) > 200 || strings.Contains(job.Name, "/"):
		return errors.New("the name must have 1 to 200 bytes and no slash")
	case !path.IsAbs(job.Dir) || !path.IsAbs(job.Log):
		return fmt.Errorf("the folder %q and the log %q must be absolute paths", job.Dir, job.Log)
	case len(job.Agent) == 0 || len(job.Parts) == 0:
		return errors.New("needs an agent and at least one part")
	case job.Time < 0:
		return errors.New("a time is negative")
	}
	return noControls(job.Name, job.Dir, job.Log, job.Begin, job.Deadline, string(job.After))
}

func (p Part) check() error {
	hosts := slices.Compact(slices.Clone(p.Nodes))
	switch {
	case p.Tasks < 1 || p.CPUs < 0 || p.MemoryMiB < 0 || p.GPUs < 0:
		return errors.New("needs at least one task, and no negative amount")
	case len(p.Nodes) != 0 && len(p.Nodes) != p.Tasks:
		return fmt.Errorf("has %d tasks but hosts for %d", p.Tasks, len(p.Nodes))
	case len(slices.Compact(slices.Sorted(slices.Values(hosts)))) != len(hosts):
		return errors.New("the tasks of each host must be adjacent")
	case strings.ContainsAny(p.GPUType, ",:= "):
		return fmt.Errorf("%q is not a GPU type; write one name, such as a100", p.GPUType)
	}
	return noControls(p.GPUType, p.Partition, p.Account, p.QOS, p.Constraint, p.Exclude)
}

func noControls(texts ...string) error {
	for _, text := range texts {
		if strings.ContainsFunc(text, unicode.IsControl) {
			return fmt.Errorf("%q holds a control character, which an sbatch script cannot carry; remove it", text)
		}
	}
	return nil
}
