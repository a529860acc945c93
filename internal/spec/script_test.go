package spec

import (
	"path/filepath"
	"strings"
	"testing"
)

// withScript returns a project whose job.sbatch has these directives.
func withScript(t *testing.T, header string) string {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "job.sbatch"), "#!/bin/bash\n"+header+"\ntrue\n")
	return dir
}

func TestAScriptsGroup(t *testing.T) {
	type group struct {
		Count, MaxParallel, Retries, CPUs int
		OnFailure                         string
		Indexes                           []int
	}
	for _, c := range []struct {
		header, keys string
		want         group
	}{
		{"#SBATCH -c 4", "", group{1, 0, 0, 0, "continue", nil}},
		{"", "name: mine\nsweep: {A: [1]}\nretries: 2\non_failure: stop\nresources: {cpus: 3}", group{1, 0, 2, 3, "stop", nil}},
		{"#SBATCH -a 9,1-5:2%2", "", group{4, 2, 0, 0, "continue", []int{1, 3, 5, 9}}},
		{"#SBATCH -a 0-1%2", "max_parallel: 1", group{2, 1, 0, 0, "continue", []int{0, 1}}},
	} {
		s := one(t, withScript(t, c.header), "script: job.sbatch\n"+c.keys, Options{})
		g := s.Groups[0]
		same(t, group{g.Count, g.MaxParallel, g.Retries, g.Resources.CPUs, g.OnFailure, g.Script.Indexes()}, c.want)
		same(t, s.Backend, Slurm)
	}
}

func TestScriptsAsStages(t *testing.T) {
	s := one(t, withScript(t, ""), "retries: 1\ngroups: {a: {script: job.sbatch}, b: {script: [job.sbatch, x y, 3], after: [a]}}", Options{})
	b := s.Group("b")
	same(t, []any{b.Script.Args, b.After, b.Retries}, []any{[]string{"x y", "3"}, []string{"a"}, 1})
}

func TestAScriptPassesOverTheSitesDefaults(t *testing.T) {
	_, defaults, err := readConfig(t, "defaults: {time: 1h, retries: 5, setup: x, resources: {memory: 1G}, slurm: {partition: site, account: site}}")
	if err != nil {
		t.Fatal(err)
	}
	g := one(t, withScript(t, ""), "script: job.sbatch\nslurm: {account: mine}", Options{Defaults: defaults}).Groups[0]
	same(t, []any{g.Time, g.Retries, g.Setup, g.Resources, g.Slurm.Partition, g.Slurm.Account}, []any{Duration(0), 0, "", Resources{}, "", "mine"})
}

func TestScriptsThatAreRefused(t *testing.T) {
	for _, c := range []struct{ header, keys, want string }{
		{"", "command: x", "keep one"},
		{"", "count: 2", "#SBATCH --array"},
		{"", "setup: x", "put these lines in the script"},
		{"", "gang: all", "hetjob"},
		{"", "backend: local", "needs the backend slurm"},
		{"", "resources: {gpus: 0.5}", "whole ones"},
		{"", "slurm: {placement: pack}", "Slurm places"},
		{"", "federate: {rounds: 1}", "write command"},
		{"#SBATCH -W", "", "submit --wait"},
		{"#SBATCH --test", "", "--dry-run"},
		{"#SBATCH --wrap=x", "", "put the command in the script"},
		{"#PBS -t 1-3", "", "#SBATCH --array"},
		{"#SBATCH -a 1-", "", "not a list of indexes"},
		{"#SBATCH -a 0-99999999", "", "more elements than the limit"},
		{"\r", "", "dos2unix"},
		{strings.Repeat("#", maxFileBytes), "", "limit of 1 MiB"},
	} {
		_, err := Parse("job.yaml", []byte("script: job.sbatch\n"+c.keys), withScript(t, c.header), Options{})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.40q with %q: got %v, want %q", c.header, c.keys, err, c.want)
		}
	}
}

func TestVariablesThatAScriptKeeps(t *testing.T) {
	for env, want := range map[string]string{
		"HOME=/h SBATCH_QOS=a SRUN_DEBUG=1 SLURM_HINT=b SQUEUE_FORMAT=c": "SBATCH_QOS=a SRUN_DEBUG=1 SLURM_HINT=b SQUEUE_FORMAT=c",
		"SLURM_JWT=secret SLURM_CONF=/c SBATCH_WAIT=1":                   "",
		"SLURM_JOB_ID=7 SLURM_MEM_PER_CPU=1 SBATCH_QOS=a":                "SBATCH_QOS=a",
	} {
		same(t, strings.Join(optionVariables(strings.Fields(env)), " "), want)
	}
}
