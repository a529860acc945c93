package app

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/slurm"
	"github.com/fedsub/fedsub/templates"
)

// sbatchOptions are the SBATCH_ variables that become items of slurm.options.
var sbatchOptions = []struct{ variable, option string }{
	{"SBATCH_RESERVATION", "--reservation"}, {"SBATCH_WCKEY", "--wckey"}, {"SBATCH_NETWORK", "--network"},
}

// applySbatchVariables fills what a spec leaves open from the variables in which users and sites
// keep their defaults for sbatch. They go into the spec, and not to sbatch, so that placement and
// later ticks know of them, and so that they cannot overrule the spec.
func applySbatchVariables(s *spec.Spec, getenv func(string) string) error {
	gangHasTime := map[string]bool{}
	for _, g := range s.Groups {
		if g.Gang != "" && g.Time > 0 {
			gangHasTime[g.Gang] = true
		}
	}
	s.Groups = slices.Clone(s.Groups)
	for i := range s.Groups {
		g := &s.Groups[i]
		if g.Script != nil {
			continue // sbatch gets the variables themselves
		}
		if err := applySlurmDefaults(&g.Slurm, getenv); err != nil {
			return err
		}
		text := getenv("SBATCH_TIMELIMIT")
		if text == "" || g.Time > 0 || gangHasTime[g.Gang] {
			continue
		}
		limit, err := slurm.ParseTime(text)
		if err != nil {
			return fmt.Errorf("SBATCH_TIMELIMIT: %w", err)
		}
		g.Time = spec.Duration(limit)
	}
	return nil
}

func applySlurmDefaults(o *spec.SlurmOptions, getenv func(string) string) error {
	for _, key := range []struct {
		variable, option, short string
		value                   *string
	}{
		{"SBATCH_PARTITION", "--partition", "-p", &o.Partition},
		{"SBATCH_ACCOUNT", "--account", "-A", &o.Account},
		{"SBATCH_QOS", "--qos", "-q", &o.QOS},
		{"SBATCH_CONSTRAINT", "--constraint", "-C", &o.Constraint},
	} {
		if *key.value != "" || hasOption(o.Options, key.option) || hasOption(o.Options, key.short) {
			continue
		}
		*key.value = getenv(key.variable)
		if strings.ContainsFunc(*key.value, unicode.IsControl) {
			return errors.New(key.variable + " holds a control character; correct it or unset it")
		}
	}
	for _, key := range sbatchOptions {
		value := getenv(key.variable)
		if value == "" || hasOption(o.Options, key.option) {
			continue
		}
		option := key.option + "=" + value
		if err := templates.CheckOptions([]string{option}); err != nil {
			return fmt.Errorf("%s: %w", key.variable, err)
		}
		o.Options = append(slices.Clone(o.Options), option)
	}
	return nil
}

// hasOption reports whether one of the options is the long or short one named. sbatch accepts abbreviations.
func hasOption(options []string, name string) bool {
	return slices.ContainsFunc(options, func(option string) bool {
		option = strings.TrimSpace(option)
		if !strings.HasPrefix(option, "--") {
			return strings.HasPrefix(option, name)
		}
		given, _, _ := strings.Cut(strings.ReplaceAll(option, " ", "="), "=")
		return strings.HasPrefix(name, given)
	})
}
