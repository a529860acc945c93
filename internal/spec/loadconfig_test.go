package spec

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func environment(pairs ...string) func(string) string {
	return func(name string) string {
		for _, pair := range pairs {
			if value, ok := strings.CutPrefix(pair, name+"="); ok {
				return value
			}
		}
		return ""
	}
}

func readConfig(t *testing.T, text string) (Config, Defaults, error) {
	return loadConfig(environment("HOME=/h", "LOGNAME=me"), write(t, filepath.Join(t.TempDir(), "config.yaml"), text))
}

func TestConfigPath(t *testing.T) {
	same(t, []string{
		ConfigPath(environment("HOME=/h")),
		ConfigPath(environment("HOME=/h", "XDG_CONFIG_HOME=/x")),
		ConfigPath(environment("HOME=/h", "XDG_CONFIG_HOME=x")),
		ConfigPath(environment("HOME=/h", "XDG_CONFIG_HOME=/x", "FEDSUB_CONFIG=~/c.yaml")),
		ConfigPath(environment()),
	}, []string{"/h/.config/fedsub/config.yaml", "/x/fedsub/config.yaml", "/h/.config/fedsub/config.yaml", "/h/c.yaml", ""})
}

func TestMissingConfigIsTheDefault(t *testing.T) {
	got, _, err := loadConfig(environment(), "/none/config.yaml", "/dev/null", "/dev/null/config.yaml", "")
	if err != nil {
		t.Fatal(err)
	}
	same(t, got, DefaultConfig())
}

func TestUserConfigLiesOverTheSite(t *testing.T) {
	site, user := t.TempDir(), t.TempDir()
	got, defaults, err := loadConfig(environment("HOME=/h", "USER=me"), write(t, site+"/c.yaml", `
defaults: {slurm: {account: site, qos: low}}
storage: /scratch/${USER}/fedsub
lock_dir: team
slurm: {max_jobs: 5, max_gpus: 8}
vast: {lease: 1h}
hosts: [old]
`), write(t, user+"/c.yaml", `
defaults: {slurm: {account: mine}}
heartbeat_timeout: 2s
stop_grace: 0
slurm: {poll_interval: 200ms, max_jobs: 0}
vast: {poll_interval: 1s, lease: null, daily_budget: 100}
hosts: [me@box1, "ssh://me@box2:2222", {ssh: "::1", name: six, slots: 2, env: {A: 010}, shared: true}]
ssh_options: [-F, ssh.conf, -J, gate, -i, ~/key]
binaries: {linux/arm64: $HOME/arm}
metrics_file: m.prom
notify: {command: [./tell, ./x], webhook: "https://hooks.invalid/a"}
`))
	if err != nil {
		t.Fatal(err)
	}
	same(t, got, Config{
		Storage: "/scratch/me/fedsub", LockDir: site + "/team", HeartbeatTimeout: Duration(2 * time.Second),
		Slurm: SlurmConfig{PollInterval: Duration(200 * time.Millisecond), MaxGPUs: 8},
		Vast:  VastConfig{PollInterval: Duration(time.Second), Lease: Duration(30 * time.Minute), DailyBudget: 100},
		Ray:   DefaultConfig().Ray,
		Hosts: []Host{
			{Name: "box1", SSH: "me@box1", Slots: 1}, {Name: "box2", SSH: "ssh://me@box2:2222", Slots: 1},
			{Name: "six", SSH: "::1", Slots: 2, Env: map[string]string{"A": "010"}, Shared: true},
		},
		SSHOptions: []string{"-F", user + "/ssh.conf", "-J", "gate", "-i", "/h/key"},
		Binaries:   map[string]string{"linux/arm64": "/h/arm"}, MetricsFile: user + "/m.prom",
		Notify: Notify{Command{Argv: []string{user + "/tell", "./x"}}, "https://hooks.invalid/a"},
	})
	same(t, one(t, ".", "command: x", Options{Defaults: defaults}).Groups[0].Slurm, SlurmOptions{Account: "mine", QOS: "low", Placement: Auto})
}

func TestBadConfig(t *testing.T) {
	for text, want := range map[string]string{
		"storge: /a":                           `1:1: storge: unknown key; did you mean "storage"?`,
		"account: a":                           `did you mean "defaults.slurm.account"?`,
		"slurm: {account: a}":                  `did you mean "defaults.slurm.account"?`,
		"defaults: {count: 0.5}":               "1:19: defaults.count: want a whole number",
		"slurm: {poll_interval: 60}":           "has no unit",
		"heartbeat_timeout: 0s":                "above 0",
		"storage: $SCRATCH/a":                  "only ~, $HOME and $USER",
		"storage: /scratch/$PROJECT/a":         "only ~, $HOME and $USER",
		"lock_dir: /project/${TEAM}":           "only ~, $HOME and $USER",
		"hosts: [-oProxyCommand=x]":            "not starting with -",
		"hosts: [{ssh: a, name: ../a}]":        "hosts.name: want a name",
		"hosts: ['me@a/b']":                    "cannot name a folder",
		"hosts: ['me@a:22']":                   "write ssh://me@a:22",
		"hosts: [me@a, you@A]":                 "two hosts are named",
		"hosts: [vast]":                        "the name of a backend",
		"hosts: [{slots: 2}]":                  "hosts.ssh: missing",
		"ssh_options: -J gate":                 "write [-J, gate]",
		"binaries: {arm64: a}":                 "linux/arm64",
		"notify: {webhook: hooks.test/secret}": "starts with https://",
		"- a":                                  "want keys with values",
	} {
		_, _, err := readConfig(t, text)
		if bad, ok := errors.AsType[*Error](err); !ok || len(bad.Unwrap()) != 1 || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestDefaultsTuneAndNeverSwitchOn(t *testing.T) {
	_, defaults, err := readConfig(t, `
defaults:
  time: 2h
  env: {SITE: 1}
  resources: {gpu_type: a100}
  container: {mounts: [/data]}
  groups: {b: {count: 3}, a: {count: 2}}
  sweep: {S: [1, 2]}
  burst: {budget: 9, to: [vast]}
  federate: {rounds: 7, evaluate: {every: 4}, strategy: {name: fedadam, lr: 0.5, clip: 2}}
`)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ text, path, want string }{
		{"", "burst", ""}, {"", "federate", ""}, {"", "g.container", ""}, {"", "g.name", `"main"`}, {"", "g.resources.gpu_type", ""},
		{"", "g.time", `"2h0m0s"`},
		{"time: null", "g.time", ""},
		{"env: {A: 2}", "g.env", `{"A":"2","SITE":"1"}`},
		{"resources: {gpus: 1}", "g.resources.gpu_type", `"a100"`},
		{"container: /a.sif", "g.container.mounts", `["/data"]`},
		{"groups: {a: , b: {}}", "g.count", "2"},
		{"burst: {}", "burst.budget", "9"},
		{"backend: vast", "burst.budget", "9"},
		{"sweep: {A: 1, S: null}", "sweep", `{"A":"1"}`},
		{"backend: ssh", "burst.to", `["hosts"]`},
		{"federate: {}", "federate.rounds", "7"},
		{"federate: {}", "federate.evaluate", ""},
		{"federate: {evaluate: e}", "federate.evaluate.every", "4"},
		{"federate: {}", "federate.strategy.lr", "0.5"},
		{"federate: {strategy: diloco}", "federate.strategy", `{"name":"diloco","lr":0.7,"momentum":0.9,"clip":2}`},
	} {
		if got := field(t, one(t, ".", "command: x\n"+c.text, Options{Defaults: defaults}), c.path); got != c.want {
			t.Errorf("%q: %s is %s, want %s", c.text, c.path, got, c.want)
		}
	}
}
