package spec

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode"
)

// refusal returns the lines of the error that a spec must get.
func refusal(t *testing.T, dir, text string, set ...string) []string {
	t.Helper()
	runs, err := Parse("job.yaml", []byte(text), dir, Options{Set: set})
	if _, ok := errors.AsType[*Error](err); !ok || runs != nil {
		t.Errorf("%s: got %d runs and %v, want an *Error", quote(text), len(runs), err)
		return []string{""}
	}
	return strings.Split(err.Error(), "\n")
}

func TestAllProblemsAtOnce(t *testing.T) {
	same(t, refusal(t, ".", `comand: x
resources: {memory: 8, gpus: 1.5}
federate: {rounds: 2, group: a, quorum: 9}
groups:
  a: {after: [bb]}
  b: {count: 0.5}
`, "retries=many"), []string{
		`--set retries: want a whole number, got "many"`,
		`job.yaml:1:1: comand: unknown key; did you mean "command"?`,
		`job.yaml:2:21: resources.memory: 8 has no unit; write 8M or 8G`,
		`job.yaml:2:30: resources.gpus: want a whole number up to 1024, or a fraction from 0.01 to below 1, got "1.5"`,
		`job.yaml:3:41: federate.quorum: a round has 1 of 1 clients, so 9 updates never come; write at most 1`,
		`job.yaml:5:15: groups.a.after: there is no group "bb"; use one of a, b`,
		`job.yaml:6:14: groups.b.count: want a whole number, got "0.5"`,
	})
	same(t, refusal(t, ".", "{\"name\": \"é\", \"count\": 0,\n\t\"command\": {}}"), []string{
		`job.yaml:1:24: count: want a whole number from 1 to 100000, got 0`,
		`job.yaml:2:13: command: want a shell command, or a list of a program and its arguments, got keys with values; put text with ": ", brackets or braces in quotes`,
	})
}

// malformed are values that are wrong by themselves, in a way that the schema sees too.
var malformed = map[string]string{
	"cuont: 2":                             `did you mean "count"?`,
	"Count: 2":                             `did you mean "count"?`,
	"queue-timeout: 1h":                    `did you mean "queue_timeout"?`,
	"gpus: 1":                              `did you mean "resources.gpus"?`,
	"gpu: 1":                               `did you mean "resources.gpus"?`,
	"rounds: 3":                            `did you mean "federate.rounds"?`,
	"resources: {gpu: 1}":                  `did you mean "gpus"?`,
	"resources: {mem: 1G}":                 `did you mean "memory"?`,
	"slurm: {time: 1h}":                    `did you mean "time", counted from the top`,
	"resources.gpus: 1":                    "write it nested",
	"resources: {gpus:1}":                  "put a space after the colon",
	"resources:\n  gpus:\u00a01":           "no-break",
	"zzz: 1":                               "the keys here are name, backend",
	"count: 0x10":                          "want a whole number",
	"count: 1,000":                         "a comma may mark",
	"count: 1e30":                          "from 1 to 100000",
	"count: [1]":                           "got a list",
	"time: 1:30":                           "write 1m30s or 1h30m",
	"queue_timeout: -1h":                   "want a duration",
	"resources: {memory: 16}":              "write 16M or 16G",
	"resources: {memory: '1,5G'}":          "a comma may mark",
	"resources: {gpus: -1}":                "want a whole number",
	"resources: {gpu_type: 'a:2'}":         "one GPU type",
	"checkpoint: maybe":                    "want true or false",
	"backend: slrum":                       `did you mean "slurm"?`,
	"env: [A=1]":                           "want names with values",
	"env: {A-B: 1}":                        "a variable's name",
	"env: {A: [1]}":                        "in quotes",
	"slurm: {deadline: 01/02/30}":          "may start with the day or the month",
	"slurm: {begin: 31 Jan 2030}":          "want a time such as",
	"groups: {a b: {}}":                    "letters, digits",
	"groups: [a]":                          "want names with values",
	"federate: 3":                          "want keys with values",
	"federate: {rounds: 1, strategy: avg}": "use one of fedavg",
	"federate: {rounds: 1, fraction: 2}":   "a share from 0 to 1",
	"federate: {rounds: 1, pin: {a: ssh}}": "want a whole number",
	"burst: {to: [aws]}":                   "use one of hosts, vast",
}

// impossible are specs that only the reader can refuse.
var impossible = map[string]string{
	"command: y":                               "given twice, first at job.yaml:1:1",
	"---\ncount: 2":                            "a second YAML document",
	"setup: ! grep x":                          "as a tag",
	"setup: echo a: b":                         "put the whole value in single quotes",
	"env:\n\tA: 1":                             "indent with spaces",
	"count:\u00a02\ntime: 1h":                  "no-break",
	"~~~":                                      "Markdown",
	"```":                                      "Markdown",
	"count:2\ntime: 1h":                        "put a space after the colon",
	`progress: "\d"`:                           "backslash in single quotes",
	"name: caf\xe9":                            "2:10: byte 0xE9 is not UTF-8",
	"name: “a”":                                "typographic quotes",
	"name: " + strings.Repeat("n", 65):         "limit of 64",
	`name: "a\e[2J"`:                           `"a\x1b[2J" has a line break or another control`,
	`env: {A: "\0"}`:                           "without NUL",
	"env: {FEDSUB_RANK: 1}":                    "choose another name",
	"time: 0":                                  "leave the key out",
	"time: 9999w":                              "from 1ms to 3650d",
	"queue_timeout: 90":                        "write 90s, 90m or 90h",
	"resources: {gpu_type: a100}":              "add gpus: 1",
	`slurm: {account: "a\n#SBATCH -x"}`:        "control character",
	"slurm: {options: [--time=5]}":             "set time instead",
	"slurm: {nodelist: 'a[1-'}":                "slurm.nodelist",
	"slurm: {begin: 2030-02-30}":               "no such day",
	"progress: ['(']":                          "missing closing )",
	"progress: ['loss=(.*)']":                  "no named group",
	"precheck: false":                          "not a switch",
	"precheck: True":                           "not a switch",
	"precheck: []":                             "must start with a program",
	"container: {mounts: [/a]}":                "container.image: missing",
	"container: {image: a, mounts: '/a:ro'}":   "want SOURCE, SOURCE:/TARGET",
	"container: {image: a, mounts: '/a:/b:r'}": "want SOURCE, SOURCE:/TARGET",
	"container: {image: a, mounts: $DATA:/a}":  "variables and wildcards",
	"container: $SCRATCH/torch.sif":            "variables and wildcards",
	"env: {TAGS: red,green}":                   "a comma ends a value",
	"slurm: {partition: gpu,cpu, qos: q}":      "a comma ends a value",
	"workdir: nowhere":                         "no such file",
	"workdir: train.py":                        "is a file",
	"workdir: /\nbackend: ssh":                 "outside the spec's folder",
	"sync: ['*.py']":                           "wildcards are not expanded",
	"sync: [train.py, ~]":                      "an item of the list is empty",
	"sync: [data/../..]":                       "outside the spec's folder",
	"outputs: [/etc]":                          "outside the spec's folder",
	"outputs: [.]":                             "the whole project",
	"sweep: {A: []}":                           "has no values",
	"sweep: {A: }":                             "has no values",
	"groups: {}":                               "has no group",
	"groups: {a: , A: }":                       "only in case",
	"groups: {a: {command: null}}":             "groups.a.command: missing",
	"groups: {prepare: , b: {after: prepar}}":  `did you mean "prepare"?`,
	"groups: {a: {after: b}, b: {after: a}}":   "a waits for b waits for a",
	"groups: {a: {gang: g}, b: {gang: g, after: c}, c: {after: a}}": "gang g waits for c waits for gang g",
	"gang: g\nleader: true\ngroups: {a: , b: }":                     "has a leader already",
	"leader: true":                              "only a gang has a leader",
	"gang: false":                               "want the gang's name",
	"gang: g\nbackend: ssh":                     "a gang cannot run on the backend ssh",
	"gang: g\nfederate: {rounds: 1}":            "cannot be in a gang",
	"federate: {}":                              "federate.rounds: missing",
	"groups: {a: , b: }\nfederate: {rounds: 1}": "say which group trains",
	"groups: {a: , evaluate: }\nfederate: {rounds: 1, group: a}":                      "rename the group",
	"federate: {rounds: 1, async: 2, quorum: 1}":                                      "nobody waits",
	"federate: {rounds: 1, async: 2, clients: 4, fraction: 0.5}":                      "no round draws any",
	"federate: {rounds: 1, async: {}, strategy: median}":                              "would outvote the rest",
	"federate: {rounds: 1, async: 2, strategy: {command: x}}":                         "begin from several",
	"federate: {rounds: 1, async: 2, evaluate: {clients: all}}":                       "nothing but score",
	"time: 5m\nfederate: {rounds: 1, pace: 5m}":                                       "cut short by the time limit",
	"federate: {rounds: 1, pace: 5m, timeout: 5m}":                                    "make the pace shorter",
	"federate: {rounds: 1, strategy: {command: x, clip: 1}}":                          "nothing would use this",
	"federate: {rounds: 1, evaluate: {clients: 0}}":                                   "want all, or a share above 0",
	"federate: {rounds: 1, evaluate: {clients: 3}}":                                   "all, or a share",
	"federate: {rounds: 1, evaluate: {clients: all, resources: {cpus: 2}}}":           "the trainers do the scoring",
	"federate: {rounds: 1, stop: {metric: loss}}":                                     "nothing says when to stop",
	"federate: {rounds: 1, stop: {target: -1}}":                                       "say what to watch",
	"federate: {rounds: 1, clients: 25, fraction: 0.1, quorum: 4}":                    "write at most 3",
	"count: x\nfederate: {rounds: 1, quorum: 4}":                                      "count: want a whole number",
	"federate: {rounds: 1, fraction: 0}":                                              "above 0",
	"federate: {rounds: 1, init: none.pt}":                                            "no such file",
	"federate: {rounds: 1, init: {file: train.py, command: x}}":                       "keep one",
	"federate: {rounds: 1, strategy: {momentum: 0.9}}":                                "name a strategy that does: fedavgm, diloco",
	"federate: {rounds: 1, strategy: {name: fedadma, lr: 1}}":                         `did you mean "fedadam"?`,
	"federate: {rounds: 1, strategy: {name: trimmed_mean, trim: 0.5}}":                "below 0.5",
	"federate: {rounds: 1, strategy: {faulty: 1}}":                                    "name a strategy that does: krum",
	"federate: {rounds: 1, strategy: krum}":                                           "at least 3 updates",
	"federate: {rounds: 1, clients: 6, strategy: {name: krum, faulty: 2}}":            "6 allow faulty 1",
	"federate: {rounds: 1, clients: 6, quorum: 4, strategy: {name: krum, faulty: 1}}": "quorum: krum needs",
	"federate: {rounds: 1, clients: 6, strategy: {name: krum, select: 6}}":            "write at most 5",
	"federate: {rounds: 1, strategy: {buffers: ['[']}}":                               "not a valid glob",
	"federate: {rounds: 1, pin: {1: slurm}}":                                          "there is no client 1",
	"federate: {rounds: 1, pin: {0: slurm, 00: local}}":                               "pinned twice",
	"federate: {rounds: 1, pin: {0: []}}":                                             "could train nowhere",
	"federate: {rounds: 1, pin: {0: box1}}":                                           "never goes to box1",
	"federate: {rounds: 1, keep: {best: 1}}":                                          "add a metric",
	"federate: {rounds: 1, evaluate: {every: 2}}":                                     "federate.evaluate.command: missing",
	"backend: vast":                                                   "2:10: backend: renting needs a budget",
	"burst: {}":                                                       "with \"to: [hosts]\" nothing is rented",
	"burst: {budget: .inf}":                                           "want US dollars",
	"burst: {budget: 1, max_price: 0}":                                "above 0",
	"burst: {to: []}":                                                 "names no place",
	"burst: {to: hosts, min_workers: 2}":                              "write at most 1",
	"burst: {to: hosts, gpu: {names: 'A, B'}}":                        "write a list",
	"backend: ssh\nburst: {to: vast}":                                 "runs on hosts alone",
	"backend: ssh\nburst: {max_workers: 0}":                           "no worker could ever run",
	"count: 60000\ngroups: {a: , b: }":                                "limit of 100000",
	"x-a: &a [*a]":                                                    "contains itself",
	"x-a: " + strings.Repeat("[", 500_000):                            "depth",
	"x-a: " + nested(40):                                              "limit of 32 levels",
	"setup: " + strings.Repeat("x", 128<<10):                          "limit of 127 KiB",
	"#" + strings.Repeat("x", 1<<20):                                  "limit of 1 MiB",
	"sync: [" + strings.Repeat("a,", 1001) + "]":                      "limit of 1000",
	"sweep: {A: &t [" + strings.Repeat("1,", 11) + "], B: *t, C: *t}": "limit of 1000",
	aliasBomb(): "limit of 200000 values",
}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

func aliasBomb() string {
	text := "x-0: &a0 x\n"
	for i := range 12 {
		text += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	return text
}

func TestOneMistakeGetsOneLineOfAdvice(t *testing.T) {
	dir := project(t)
	for _, cases := range []map[string]string{malformed, impossible} {
		for text, want := range cases {
			if got := refusal(t, dir, "command: x\n"+text); len(got) != 1 || !strings.HasPrefix(got[0], "job.yaml:") || !strings.Contains(got[0], want) {
				t.Errorf("%s: got %q, want one line with %q", quote(text), got, want)
			}
		}
	}
}

func TestFilesThatAreNoSpec(t *testing.T) {
	for text, want := range map[string]string{
		"":                        "command: missing",
		"- a":                     "not a spec",
		"#!/bin/bash\nsrun a\n":   "script: job.sbatch",
		"\xff\xfea\x00:":          "damaged UTF-16",
		"\x7fELF\x02\x01\x01\x00": "control character",
	} {
		if got := refusal(t, ".", text); len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
	for path, want := range map[string]string{"none.yaml": "no such file", ".": "is a directory", "/dev/zero": "limit of 1 MiB"} {
		_, err := Load(path, Options{})
		if _, ok := errors.AsType[*Error](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}

func TestBadSet(t *testing.T) {
	for set, want := range map[string]string{
		"count":            "--set count: want KEY=VALUE",
		"env..A=1":         "--set env..A: want KEY=VALUE",
		"resorces.gpus=1":  `--set resorces.gpus: resorces: unknown key; did you mean "resources"?`,
		"count.x=1":        "--set count.x: count is a whole number and has no keys",
		"resources={a":     "--set resources: not valid YAML",
		"resources={a: 1}": "--set resources: resources.a: unknown key",
		"workdir=nowhere":  "--set workdir: ",
	} {
		if got := refusal(t, ".", "command: x", set); len(got) != 1 || !strings.HasPrefix(got[0], want) {
			t.Errorf("%s: got %q, want %q", set, got, want)
		}
	}
}

func TestProblemsAreCapped(t *testing.T) {
	text := "command: x\n"
	for i := range 500 {
		text += fmt.Sprintf("key%d: 1\n", i)
	}
	got := refusal(t, ".", text)
	same(t, []any{len(got), got[len(got)-1]}, []any{101, "there are more than these 100 problems"})
}

// FuzzParse wants runs or an *Error that is safe to print, whatever the input.
func FuzzParse(f *testing.F) {
	every, err := os.ReadFile("testdata/every-key.yaml")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(string(every), "federate.strategy.lr=1")
	f.Add(`{"command": ["a"], "env": {"A": null}}`, "groups.a={after: [a]}")
	for text := range malformed {
		f.Add("command: x\n"+text, "count=1")
	}
	dir := project(f)
	f.Fuzz(func(t *testing.T, text, set string) {
		runs, err := Parse("job.yaml", []byte(text), dir, Options{Set: []string{set}})
		if err == nil {
			for _, g := range runs[0].Groups {
				if g.Command.IsZero() || g.Count < 1 || g.Resources.CPUs < 1 {
					t.Fatalf("accepted %+v", g)
				}
			}
			return
		}
		bad, ok := errors.AsType[*Error](err)
		if !ok || strings.ContainsFunc(strings.Replace(err.Error(), "\n", "", len(bad.Unwrap())-1), unicode.IsControl) {
			t.Fatalf("got %q", err)
		}
	})
}

func TestFedProxPointsToItsExample(t *testing.T) {
	if got := refusal(t, ".", "command: x\nfederate: {rounds: 1, strategy: FedProx}"); len(got) != 1 || !strings.Contains(got[0], "examples/fashion") {
		t.Errorf("got %q", got)
	}
}
