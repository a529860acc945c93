package templates

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/go-multierror"
)

// CheckOptions reports every pass-through sbatch option that is malformed or would defeat fedsub.
// Each is one string: "--name", "--name=value", "--name value", or a short form such as "-L x".
//
// A memory option replaces a part's MemoryMiB. Pyxis's --container-* options go to srun.
func CheckOptions(options []string) error {
	_, err := parseOptions(options)
	return err
}

// reservedOptions pairs options that fedsub must control with what to do instead.
var reservedOptions = []struct{ names, advice string }{
	{"job-name", "fedsub finds its jobs by their names; set name instead"},
	{"output error input open-mode", "fedsub keeps the logs; read them with fedsub logs"},
	{"requeue no-kill", "fedsub restarts workers itself; set retries instead"},
	{"array", "set count or sweep instead"},
	{"wait", "use fedsub submit --wait instead"},
	{"hold", "fedsub releases the jobs it submits; set slurm.begin instead"},
	{"wrap", "set command instead"},
	{"test-only", "use fedsub submit --dry-run instead"},
	{"parsable quiet help usage version", "fedsub has to read the job id that sbatch prints"},
	{"chdir", "set workdir instead"},
	{"export export-file get-user-env", "set env instead"},
	{"signal", "fedsub sends SIGUSR1 before the time limit itself; set checkpoint instead"},
	{"uid gid", "jobs run as the user who submits them"},
	{"ntasks ntasks-per-node tasks-per-node ntasks-per-gpu", "set count instead"},
	{"cpus-per-task cpus-per-gpu", "set resources.cpus instead"},
	{"gpus gpus-per-task gpus-per-node gpus-per-socket tres-per-task", "set resources.gpus instead"},
	{"distribution", "set slurm.placement instead"},
	{"nodelist nodefile", "set slurm.nodelist instead"},
	{"exclude", "set slurm.exclude instead"},
	{"partition", "set slurm.partition instead"},
	{"constraint", "set slurm.constraint instead"},
	{"time", "set time instead"},
}

// shortOptions gives the long names of sbatch's one-letter options.
var shortOptions = map[string]string{
	"a": "array", "A": "account", "b": "begin", "B": "extra-node-info", "c": "cpus-per-task", "C": "constraint",
	"d": "dependency", "D": "chdir", "e": "error", "F": "nodefile", "G": "gpus", "h": "help", "H": "hold",
	"i": "input", "J": "job-name", "k": "no-kill", "L": "licenses", "m": "distribution", "M": "clusters",
	"n": "ntasks", "N": "nodes", "o": "output", "O": "overcommit", "p": "partition", "q": "qos", "Q": "quiet",
	"s": "oversubscribe", "S": "core-spec", "t": "time", "v": "verbose", "V": "version", "w": "nodelist",
	"W": "wait", "x": "exclude",
}

var (
	longOption  = regexp.MustCompile(`^--([A-Za-z][\w-]*)(?:(?:=| +)(.*))?$`)
	shortOption = regexp.MustCompile(`^-([A-Za-z]) *(.*)$`)
	gpuGres     = regexp.MustCompile(`(^|,)(gres[:/])?gpu(:|,|$)`)
)

type option struct{ name, value string }

func (o option) setsMemory() bool {
	return slices.Contains([]string{"mem", "mem-per-cpu", "mem-per-gpu"}, o.name)
}

// forStep is true of Pyxis's options. On sbatch they would put the script, and so srun, in the container.
func (o option) forStep() bool {
	return strings.HasPrefix(o.name, "container-") && o.name != "container-id" || strings.HasPrefix(o.name, "no-container-")
}

func (o option) render(quote func(string) string) string {
	if o.value == "" {
		return "--" + o.name
	}
	return "--" + o.name + "=" + quote(o.value)
}

func parseOptions(texts []string) ([]option, error) {
	var options []option
	problems := &multierror.Error{ErrorFormat: func(errs []error) string { return errors.Join(errs...).Error() }}
	for _, text := range texts {
		o, err := parseOption(text)
		options, problems = append(options, o), multierror.Append(problems, err)
	}
	return options, problems.ErrorOrNil()
}

func parseOption(text string) (option, error) {
	if err := noControls(text); err != nil {
		return option{}, err
	}
	var o option
	text = strings.TrimSpace(text)
	if match := longOption.FindStringSubmatch(text); match != nil {
		o = option{match[1], match[2]}
	} else if match := shortOption.FindStringSubmatch(text); match != nil {
		o = option{shortOptions[match[1]], match[2]}
	}
	if o.name == "" || o.value != "" && slices.Contains([]string{"verbose", "overcommit", "oversubscribe"}, o.name) { // "-vH"
		return o, fmt.Errorf("%q is not an sbatch option; write each as one item, like --reservation=x", text)
	}
	if strings.Contains(" "+o.value, " --") && !strings.HasPrefix("comment", o.name) && !o.forStep() {
		return o, fmt.Errorf("%q looks like several options; write each as an item of its own", text)
	}
	if o.name == "gres" && gpuGres.MatchString(o.value) {
		return o, fmt.Errorf("option %q is not allowed: set resources.gpus instead", text)
	}
	for _, reserved := range reservedOptions {
		for name := range strings.FieldsSeq(reserved.names) {
			if strings.HasPrefix(name, o.name) { // sbatch accepts abbreviations
				return o, fmt.Errorf("option %q is not allowed: %s", text, reserved.advice)
			}
		}
	}
	return o, nil
}
