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
	// Time is the limit, or 0 for the site's default. If Warn is set, the tasks get SIGUSR1 that
	// long before the limit; Slurm may send it up to a minute early.
	Time, Warn time.Duration
	// Begin and Deadline are in sbatch's syntax.
	Begin, Deadline string
	// After is a job that must end first, in whatever way. It replaces a --dependency among the
	// options. Slurm rejects the script once it has forgotten that job.
	After slurm.JobID
	Parts []Part
}

// Part is a number of like tasks. Its figures are per task, and zero leaves them to the site.
type Part struct {
	Tasks, CPUs, MemoryMiB int
	// MemPerCPU always asks for memory with --mem-per-cpu. Otherwise that is used only where the
	// number of tasks on a node is not known, because --mem counts per node.
	MemPerCPU bool
	// GPUs are each task's own.
	GPUs                                int
	GPUType                             string
	Partition, Account, QOS, Constraint string
	// Nodelist is sbatch's raw --nodelist: the job gets all of these nodes, and maybe others.
	// For "only among these", put all the other nodes in Exclude.
	Nodelist, Exclude string
	// Options are further sbatch options; see CheckOptions.
	Options []string
	// Nodes, if set, pins each task to a host, and replaces Nodelist. Equal hosts are adjacent.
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
// Several parts, or hosts with unequal numbers of tasks, make a heterogeneous job.
func Sbatch(job Job) (Files, error) {
	components, err := job.components()
	if err != nil {
		return nil, fmt.Errorf("render job %q: %w", job.Name, err)
	}
	type section struct {
		Directives []string
		Step       string
	}
	var sections []section
	files := Files{{Name: job.Name + ".sbatch"}}
	for i, c := range components {
		conf, err := multiprog.Render(multiprog.Program{
			Tasks: c.Tasks, Args: append(slices.Clone(job.Agent), strconv.Itoa(c.offset)), AppendRank: true,
		})
		if err != nil {
			return nil, fmt.Errorf("render job %q: %w", job.Name, err)
		}
		confName, hostsName := fmt.Sprintf("%s.%d.conf", job.Name, i), fmt.Sprintf("%s.%d.hosts", job.Name, i)
		files = append(files, File{confName, conf})

		step := append([]string{"srun"}, c.stepOptions()...)
		if len(components) > 1 { // one srun cannot combine --multi-prog with several components
			step = append(step, fmt.Sprintf("--het-group=%d", i))
		}
		if len(c.Nodes) > 0 {
			hostfile, err := multiprog.Hostfile(c.Nodes)
			if err != nil {
				return nil, fmt.Errorf("render job %q: %w", job.Name, err)
			}
			files = append(files, File{hostsName, hostfile})
			step = slices.Insert(step, 0, "SLURM_HOSTFILE="+shellWord(path.Join(job.Dir, hostsName)))
		}
		step = append(step, "--multi-prog", shellWord(path.Join(job.Dir, confName)))
		sections = append(sections, section{job.directives(c), strings.Join(step, " ")})
	}
	var script bytes.Buffer
	if err := sbatchScript.Execute(&script, sections); err != nil {
		return nil, fmt.Errorf("render job %q: %w", job.Name, err)
	}
	files[0].Content = script.Bytes()
	return files, nil
}

// maxComponents is Slurm's limit for a heterogeneous job.
const maxComponents = 128

// component is a part, or as much of one as Slurm can allocate as a unit.
type component struct {
	Part
	options []option
	offset  int      // tasks in earlier components
	hosts   []string // if pinned; each runs the same number of tasks
}

// components checks the job and cuts it up. A pinned part is cut wherever the number of tasks per
// host changes: given an uneven hostfile, Slurm before 23.11 allocates some other split.
func (job Job) components() ([]component, error) {
	if err := job.check(); err != nil {
		return nil, err
	}
	var all []component
	offset := 0
	for i, part := range job.Parts {
		options, err := parseOptions(part.Options)
		if err = errors.Join(err, part.check()); err != nil {
			return nil, fmt.Errorf("part %d: %w", i+1, err)
		}
		if len(part.Nodes) == 0 {
			all = append(all, component{Part: part, options: options, offset: offset})
		}
		for start, previous := 0, 0; start < len(part.Nodes); {
			host, n := part.Nodes[start], 1
			for start+n < len(part.Nodes) && part.Nodes[start+n] == host {
				n++
			}
			if n != previous {
				all = append(all, component{Part: part, options: options, offset: offset + start})
			}
			c := &all[len(all)-1]
			c.hosts = append(c.hosts, host)
			c.Nodes = part.Nodes[c.offset-offset : start+n]
			c.Tasks = len(c.Nodes)
			start, previous = start+n, n
		}
		offset += part.Tasks
	}
	if len(all) > maxComponents {
		return nil, fmt.Errorf("needs %d components, and Slurm allows %d; use fewer groups, or let Slurm choose the nodes", len(all), maxComponents)
	}
	return all, nil
}

func (job Job) check() error {
	switch {
	case job.Name == "" || len(job.Name) > 200 || strings.Contains(job.Name, "/"):
		return errors.New("the name must have 1 to 200 bytes and no slash")
	case !path.IsAbs(job.Dir) || !path.IsAbs(job.Log):
		return fmt.Errorf("the folder %q and the log %q must be absolute paths", job.Dir, job.Log)
	case len(job.Agent) == 0 || len(job.Parts) == 0:
		return errors.New("needs an agent and at least one part")
	case job.Time < 0 || job.Warn < 0:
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
	return noControls(p.GPUType, p.Partition, p.Account, p.QOS, p.Constraint, p.Nodelist, p.Exclude)
}

func noControls(texts ...string) error {
	for _, text := range texts {
		if strings.ContainsFunc(text, unicode.IsControl) {
			return fmt.Errorf("%q holds a control character, which an sbatch script cannot carry; remove it", text)
		}
	}
	return nil
}
