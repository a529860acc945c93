package spec

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

func write(t testing.TB, path, text string) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func project(t testing.TB) string {
	dir := t.TempDir()
	for _, name := range []string{"train.py", "data/x", "model.safetensors"} {
		write(t, filepath.Join(dir, name), "")
	}
	return dir
}

func one(t *testing.T, dir, text string, opts Options) Spec {
	t.Helper()
	runs, err := Parse("job.yaml", []byte(text), dir, opts)
	if err != nil || len(runs) != 1 {
		t.Fatalf("got %d runs and %v for\n%s", len(runs), err, text)
	}
	return runs[0]
}

func same(t *testing.T, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

// field returns the JSON at a dotted path of a spec. "g" is its first group.
func field(t *testing.T, s Spec, path string) string {
	t.Helper()
	data, err := json.Marshal(struct {
		Spec
		G Group `json:"g"`
	}{s, s.Groups[0]})
	for name := range strings.SplitSeq(path, ".") {
		var fields map[string]json.RawMessage
		if err == nil && data != nil {
			err = json.Unmarshal(data, &fields)
		}
		data = fields[name]
	}
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestEveryKeyArrives(t *testing.T) {
	dir := project(t)
	text, err := os.ReadFile("testdata/every-key.yaml")
	if err != nil {
		t.Fatal(err)
	}
	runs, err := Load(write(t, filepath.Join(dir, "job.yaml"), string(text)), Options{})
	if err != nil {
		t.Fatal(err)
	}
	minutes := func(n time.Duration) Duration { return Duration(n * time.Minute) }
	train := Group{
		Name: "train", Count: 4, Command: Command{Shell: `python train.py --out "$FEDSUB_OUTPUT"`}, Setup: "module load cuda\n",
		Workdir: dir + "/data", Env: map[string]string{"LR": "0.010", "SEED": "7"},
		Resources: Resources{CPUs: 2, MemoryMiB: 8192, GPUs: 0.25, GPUType: "a100"},
		Time:      minutes(240), Checkpoint: true, Retries: 5, OnFailure: "continue",
		Container: &Container{"apptainer", dir + "/torch.sif", []string{"/data", dir + "/data:/in:ro"}, []string{"--no-home"}},
		Slurm: SlurmOptions{"gpu", "acct", "high", "ib|eth", "a[1-2]", "a3", "22:00", "2030-01-01T08:00", "pack", true,
			[]string{"--reservation=x"}},
		Sync: []string{"train.py", "data"}, Outputs: []string{"results"}, Precheck: Command{Shell: "true"},
		Progress: []string{`ep(?P<epoch>\d+)`}, After: []string{"prepare"},
	}
	prepare := train
	prepare.Name, prepare.Count, prepare.Command, prepare.After = "prepare", 1, Command{Argv: []string{"./prepare.sh", "010", ""}}, nil
	prepare.Resources, prepare.Container, prepare.Gang, prepare.Leader = Resources{CPUs: 2, MemoryMiB: 8192}, nil, "pre", true
	evaluate := train
	evaluate.Name, evaluate.Count, evaluate.Command = EvaluateGroup, 1, Command{Shell: "python eval.py"}
	evaluate.Resources.CPUs, evaluate.Outputs, evaluate.Progress = 8, nil, nil
	want := []Spec{{
		Name: "Zoë's 100% run 🚀", Backend: Slurm, Priority: -3, QueueTimeout: minutes(24 * 60), Dir: dir,
		Groups: []Group{train, prepare, evaluate}, Sweep: map[string]string{"SEED": "7"},
		Federate: &Federate{
			Group: "train", Rounds: 20, Init: Init{File: dir + "/model.safetensors"},
			Strategy: Strategy{Name: "fedadam", LR: 0.2, Beta2: 0.95, Tau: 0.01, Clip: 5, Buffers: []string{"*.scale"}},
			Quorum:   3, Grace: new(Duration(0)), Timeout: minutes(30), IdleTimeout: minutes(5), Clients: 100, Fraction: 0.1,
			Seed: 1<<63 - 1, Pin: map[int][]string{0: {Slurm}, 10: {"box1", SSH}}, Evaluate: &Evaluate{Every: 5},
			Keep: Keep{Last: 1, Best: 3, Metric: "val_Loss", Mode: "min", State: true}, Compress: CompressLossless, MasterWeights: true,
		},
		Snapshot: &CodeSnapshot{OutputFolders: []string{"results"}},
		Burst: &Burst{
			To: []string{Vast, ToHosts}, After: minutes(2), Budget: 25, MaxPrice: 0.6, MinWorkers: 1, MaxWorkers: 2,
			Image: "me/torch:2", Setup: "pip install x", GPU: BurstGPU{[]string{"RTX 4090"}, 24, 12.4}, DiskGB: 64,
			BootTimeout: minutes(10), MinReliability: 0.99, Interruptible: true, MaxOutputMiB: 512, RescueTime: Duration(time.Hour),
		},
	}}
	same(t, runs, want)

	var stored []Spec
	data, err := json.Marshal(runs)
	if err == nil {
		err = json.Unmarshal(data, &stored)
	}
	if err != nil {
		t.Fatal(err)
	}
	same(t, stored, want)
}

func TestBuiltInDefaults(t *testing.T) {
	dir := t.TempDir()
	want := Spec{Name: "job", Backend: Auto, Dir: dir, Groups: []Group{{
		Name: "main", Count: 1, Command: Command{Shell: "x"}, Workdir: dir, Resources: Resources{CPUs: 1},
		Retries: 2, OnFailure: "stop", Slurm: SlurmOptions{Placement: Auto},
	}}}
	same(t, one(t, dir, "command: x", Options{}), want)

	quarter := Duration(15 * time.Minute)
	want.Groups[0].Count = 3
	want.Federate = &Federate{Group: "main", Rounds: 1, Strategy: Strategy{Name: "fedavg"}, IdleTimeout: quarter, Fraction: 1, Keep: Keep{Last: 2, Mode: "max", State: true}, Compress: CompressLossless, MasterWeights: true}
	want.Burst = &Burst{To: []string{ToHosts, ToVast}, After: quarter, Budget: 1, MaxWorkers: 3, Image: "pytorch/pytorch:2.4.0-cuda12.4-cudnn9-runtime",
		DiskGB: 40, BootTimeout: quarter, MinReliability: 0.95, MaxOutputMiB: 10240, RescueTime: Duration(time.Hour)}
	same(t, one(t, dir, "{command: x, count: 3, federate: {rounds: 1}, burst: {budget: 1}}", Options{}), want)
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	dir := project(t)
	t.Setenv("HOME", dir)
	for _, c := range []struct{ key, forms, path, want string }{
		{"count: @", `10|"10"|010|+10|10.0|1e1|1_0|" 10 "`, "g.count", "10"},
		{"resources: {memory: @}", "16G|16GB|16GiB|16Gi|16 g|16384M|0.015625T|16\u00a0GB", "g.resources.memory_mib", "16384"},
		{"resources: {gpus: @}", `0.25|.25|1/4|"0.25"`, "g.resources.gpus", "0.25"},
		{"time: @", "90m|90|1:30:00|01:30:00|1h30m|1h 30m|1.5H|90 min|5400s|0-1:30|1 hour 30 minutes", "g.time", `"1h30m0s"`},
		{"time: @", "1-12|1d12h|36:00:00|1.5 days", "g.time", `"36h0m0s"`},
		{"queue_timeout: @", "never|None|0|~", "queue_timeout", ""},
		{"checkpoint: @", `true|True|yes|ON|"true"|1`, "g.checkpoint", "true"},
		{"backend: @", "slurm|Slurm|' slurm'", "backend", `"slurm"`},
		{"backend: @\nburst: {to: [hosts, vast]}", "ssh", "burst.to", `["hosts"]`},
		{"backend: @", "ssh", "burst.max_output_mib", "10240"},
		{"backend: vast\nburst: {budget: @}", "25|$25|25 USD|25.00", "burst.budget", "25"},
		{"backend: vast\nburst: {budget: @}", "25", "burst.to", `["vast"]`},
		{"federate: {rounds: 1, fraction: @}", "0.07|7%|7 %|7e-2", "federate.fraction", "0.07"},
		{"federate: {rounds: 1, strategy: @}", "diloco|{name: DiLoCo}", "federate.strategy", `{"name":"diloco","lr":0.7,"momentum":0.9}`},
		{"federate: {rounds: 1, init: @}", "{command: [i], format: pt}", "federate.init", `{"command":["i"],"format":"pt"}`},
		{"federate: {rounds: 1, evaluate: @}", "e|[e]|{command: e}", "federate.evaluate", `{"every":1}`},
		{"federate: {rounds: 1, keep: {metric: loss, mode: @}}", "max", "federate.keep.mode", `"max"`},
		{"sync: @", "data|[data/]|[./data, data]|~/data|" + dir + "/data", "g.sync", `["data"]`},
		{"container: @", "a.sif|~/a.sif|{image: ./a.sif, runtime: pyxis}", "g.container.image", `"` + dir + `/a.sif"`},
		{"container: @", "docker://a:1", "g.container.image", `"docker://a:1"`},
		{"container: {runtime: pyxis, image: @}", "nvcr.io#a/b:1", "g.container.image", `"nvcr.io#a/b:1"`},
		{"slurm: {begin: @}", "2030-01-31 22:00|2030-01-31T22:00", "g.slurm.begin", `"2030-01-31T22:00"`},
		{"env: @", "{A: 010, B: 1.10, C: no, D: ~, E: , F: 1:30, G: 0x1F, H: 2030-01-01}", "g.env",
			`{"A":"010","B":"1.10","C":"no","D":"~","E":"","F":"1:30","G":"0x1F","H":"2030-01-01"}`},
		{"x-big: &big {cpus: 8, gpus: 2}\n$schema: s\nresources: @", "{<<: *big, gpus: 1}|{gpus: 1, <<: [*big]}", "g.resources", `{"cpus":8,"gpus":1}`},
	} {
		for form := range strings.SplitSeq(c.forms, "|") {
			text := "command: x\n" + strings.Replace(c.key, "@", form, 1)
			if got := field(t, one(t, dir, text, Options{}), c.path); got != c.want {
				t.Errorf("%q: %s is %s, want %s", text, c.path, got, c.want)
			}
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "name: é 🚀\ncommand: |\n  a/b\n  c\nenv: {A: 1.10}\n"
	dir := t.TempDir()
	want := one(t, dir, clean, Options{})
	same(t, want.Groups[0].Command.Shell, "a/b\nc\n")
	texts := []string{
		clean, strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"), "---\n" + clean + "---\n",
		"{\n\t\"name\"\t:\t\"\\u00e9 \\ud83d\\ude80\",\n\t\"command\":\"a\\/b\\nc\\n\", \"env\": {\"A\": 1.10}, \"time\": null\n}",
	}
	for _, text := range texts {
		for _, saved := range []encoding.Encoding{
			unicode.UTF8, unicode.UTF8BOM, utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM),
			unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
			unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		} {
			data, err := saved.NewEncoder().String(text)
			if err != nil {
				t.Fatal(err)
			}
			same(t, one(t, dir, data, Options{}), want)
		}
	}
}

func TestSweep(t *testing.T) {
	runs, err := Parse("job.yaml", []byte("command: x\nenv: {Z: 0, K: k}\nsweep: {Z: [b, a], A: [01, 2]}\nburst: {budget: 1}"), ".", Options{})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, run := range runs {
		env := run.Groups[0].Env
		same(t, run.Sweep, map[string]string{"Z": env["Z"], "A": env["A"]})
		got = append(got, env["Z"]+env["A"]+env["K"])
	}
	same(t, got, []string{"b01k", "b2k", "a01k", "a2k"})
	runs[0].Burst.Budget, runs[0].Groups[0].Count = 9, 9
	same(t, []any{runs[1].Burst.Budget, runs[1].Groups[0].Count}, []any{1.0, 1})
}

func TestSet(t *testing.T) {
	const text = "command: x\ncount: oops\ntime: 1h\nenv: {K: k}\nfederate: {rounds: 1, strategy: fedavgm}"
	for _, c := range []struct{ set, path, want string }{
		{"count=010", "g.count", "10"},
		{"time=", "g.time", ""},
		{"time=null", "g.time", ""},
		{"resources.gpus=2", "g.resources", `{"cpus":1,"gpus":2}`},
		{"resources={cpus: 3}", "g.resources.cpus", "3"},
		{`env.X=[a: "b"] # c=d`, "g.env", `{"K":"k","X":"[a: \"b\"] # c=d"}`},
		{"env.K=", "g.env", `{"K":""}`},
		{"command=echo a: b # c", "g.command", `"echo a: b # c"`},
		{`command="$A" "b"`, "g.command", `"\"$A\" \"b\""`},
		{"command=[ -f x ] || y", "g.command", `"[ -f x ] || y"`},
		{"command=[a, 010]", "g.command", `["a","010"]`},
		{"slurm.constraint=[a|b]", "g.slurm.constraint", `"[a|b]"`},
		{`slurm.begin="22:00"`, "g.slurm.begin", `"22:00"`},
		{"slurm.options=--comment=a: b", "g.slurm.options", `["--comment=a: b"]`},
		{`name="a" b`, "name", `"\"a\" b"`},
		{"federate.strategy.lr=0.5", "federate.strategy", `{"name":"fedavgm","lr":0.5,"momentum":0.9}`},
		{"federate.strategy=median", "federate.strategy", `{"name":"median"}`},
		{"federate.pin.0=[local]", "federate.pin", `{"0":["local"]}`},
		{"federate=", "federate", ""},
		{"groups.w.retries=7", "g.retries", "7"},
		{"sweep.LR=0.10", "sweep", `{"LR":"0.10"}`},
	} {
		if got := field(t, one(t, ".", text, Options{Set: []string{"count=2", c.set}}), c.path); got != c.want {
			t.Errorf("--set %s: %s is %s, want %s", c.set, c.path, got, c.want)
		}
	}
}

func TestFromCommand(t *testing.T) {
	argv := []string{"./bin/fit model.py", "", "null", "$HOME", "“é”", "a\nb"}
	runs, err := FromCommand(argv, ".", Options{Set: []string{"count=3"}})
	if err != nil {
		t.Fatal(err)
	}
	cwd, _ := os.Getwd()
	g := runs[0].Groups[0]
	same(t, []any{runs[0].Name, g.Command, g.Count, g.Workdir}, []any{"fit model", Command{Argv: argv}, 3, cwd})
	for _, bad := range [][]string{nil, {""}, {"cat", "caf\xe9"}} {
		if _, err := FromCommand(bad, ".", Options{}); err == nil || !strings.HasPrefix(err.Error(), "command line: command: ") {
			t.Errorf("%q: got %v", bad, err)
		}
	}
}

func TestAnyFileNameGivesALegalRunName(t *testing.T) {
	same(t, []string{stem("a/b.c.yaml"), stem(".yaml"), stem("a\nb.json"), stem(strings.Repeat("é", 70))},
		[]string{"b.c", "run", "ab", strings.Repeat("é", 64)})
}
