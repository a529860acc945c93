package sshlink

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/spec"
)

func TestUnsynced(t *testing.T) {
	top := t.TempDir()
	dir := filepath.Join(top, "project")
	for _, name := range []string{"train.py", "model.py", "my data.csv", "data/x.csv", "src/main.py", "src/net.py", "out/last", "../secret"} {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for name, c := range map[string]struct {
		shell, workdir, log, want string
		argv, sync                []string
	}{
		"script":              {shell: "python ./train.py;", want: "train.py"},
		"synced script":       {shell: "python train.py", sync: []string{"train.py"}},
		"all synced":          {shell: "python train.py", sync: []string{"."}, log: "No module named 'model'"},
		"synced folder":       {shell: "python src/main.py", sync: []string{"src"}},
		"list":                {argv: []string{"python", "my data.csv", "--in=data/x.csv"}, want: "my data.csv, data/x.csv"},
		"workdir":             {shell: "python main.py ../train.py", workdir: "src", want: "src/main.py, train.py"},
		"a word":              {shell: "make data"},
		"an output":           {shell: "save > out/last"},
		"nowhere":             {shell: "python absent.py", log: "can't open file 'absent.py'"},
		"outside":             {shell: "cat ../secret " + dir + "/train.py /train.py", log: "/root/work/code-1/../secret: not found"},
		"far path":            {workdir: "src", log: "python: can't open file '/root/work/code-1/train.py': [Errno 2]", want: "train.py"},
		"data":                {log: "read model.py\nFileNotFoundError: [Errno 2] No such file or directory: 'my data.csv'\n", want: "my data.csv"},
		"folder":              {log: "ls: cannot access ‘data’\ncat: data/x.csv: No such file or directory", want: "data"},
		"folder that is sent": {sync: []string{"src/main.py"}, log: "nothing not found in src"},
		"module":              {log: "ModuleNotFoundError: No module named 'model'", want: "model.py"},
		"package":             {log: "ModuleNotFoundError: No module named 'src'", want: "src"},
		"module by a script":  {shell: "python src/main.py", sync: []string{"src/main.py"}, log: "No module named 'net'", want: "src/net.py"},
		"library":             {log: "ModuleNotFoundError: No module named 'torch'"},
	} {
		g := &spec.Group{Workdir: filepath.Join(dir, c.workdir), Sync: c.sync, Outputs: []string{"out"}}
		if got := strings.Join(unsynced(dir, "work/code-1", g, spec.Command{Shell: c.shell, Argv: c.argv}, c.log), ", "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
