package spec

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// otherWords are what Slurm and other tools call our keys.
var otherWords = map[string]string{
	"cmd": "command", "run": "command", "entrypoint": "command",
	"workers": "count", "replicas": "count", "ntasks": "count", "num_nodes": "nodes", "ntasks_per_node": "tasks_per_node",
	"sbatch": "script", "throttle": "max_parallel", "parallelism": "max_parallel",
	"mem": "memory", "ram": "memory", "cpus_per_task": "cpus", "cores": "cpus", "gres": "gpus", "gpu": "gpus",
	"walltime": "time", "time_limit": "time", "job_name": "name", "queue": "partition",
	"environment": "env", "envs": "env", "cwd": "workdir", "chdir": "workdir", "depends_on": "after",
	"country": "countries", "region": "countries", "regions": "countries", "geolocation": "countries",
	"image_login": "login", "username": "user", "password": "secret", "token": "secret",
	"num_rounds": "rounds", "learning_rate": "lr", "max_retries": "retries",
}

// advise says what to write for an unknown key. If that is a key of this section, it returns it.
func (s *shape) advise(word, path string, inConfig bool) (advice, meant string) {
	names := make([]string, len(s.keys))
	for i, k := range s.keys {
		names[i] = k.name
	}
	if oddSpace.MatchString(word) {
		return oddSpaceAdvice, ""
	}
	if before, _, found := strings.Cut(word, ":"); found && slices.Contains(names, before) {
		return "put a space after the colon", before
	}
	if before, rest, found := strings.Cut(word, "."); found && slices.Contains(names, before) {
		return fmt.Sprintf("write it nested: %s: {%s: ...}", before, clip(rest)), ""
	}
	usual := strings.ReplaceAll(strings.ToLower(word), "-", "_")
	usual = cmp.Or(otherWords[usual], usual)
	if slices.Contains(names, usual) {
		return fmt.Sprintf("did you mean %q?", usual), usual
	}
	if home := s.find(usual, path); home != "" {
		return fmt.Sprintf("did you mean %q?", home), ""
	}
	if near := nearest(word, names); near != "" {
		return fmt.Sprintf("did you mean %q?", near), near
	}
	if home := specShape.find(usual, "defaults"); home != "" && inConfig {
		return fmt.Sprintf("did you mean %q?", home), ""
	}
	if home := specShape.find(usual, ""); home != "" {
		return fmt.Sprintf("did you mean %q, counted from the top of a spec? Check the indentation", home), ""
	}
	return "the keys here are " + strings.Join(names, ", "), ""
}

// find returns the path of a key of that name in a section or below it, or "".
func (s *shape) find(name, path string) string {
	if s.entry == nil && s.child(name).shape != nil {
		return join(path, name)
	}
	for _, k := range s.keys {
		if found := k.shape.find(name, join(path, k.name)); found != "" {
			return found
		}
	}
	return ""
}
