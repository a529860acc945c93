package batchscript

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/testing/lab"
)

func TestCheck(t *testing.T) {
	for text, want := range map[string]string{"": "#!", "true\n": "#!", "#!/bin/sh\n\x00": "NUL", "#!/bin/sh\r\n": "dos2unix"} {
		if err := Check([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
	if err := Check([]byte("#!/bin/sh\necho caf\xe9 '\r'")); err != nil {
		t.Error(err)
	}
}

func TestRead(t *testing.T) {
	for header, want := range map[string]Directives{
		"":                                     nil,
		"#SBATCH -a1-3 -J x --mem=1G --time 5": {{"a", "1-3"}, {"J", "x"}, {"mem", "1G"}, {"time", "5"}},
		"#SBATCH --exclusive -H":               {{"exclusive", ""}, {"H", ""}},
		"#SBATCH -vHa 1-2":                     {{"v", ""}, {"H", ""}, {"a", "1-2"}},
		"#SBATCH -JHa":                         {{"J", "Ha"}},
		"#SBATCH -n1\n#SBATCH hetjob\n#SBATCH -n2": {{"n", "1"}, {"n", "2"}},
		"##SBATCH -H\n #SBATCH -H\n# SBATCH -H":    nil,
		"\n\t# a remark\n#SBATCH -H # -W":          {{"H", ""}},
		"true\n#SBATCH -H":                         nil,
	} {
		if diff := cmp.Diff(want, Read([]byte("#!/bin/sh\n"+header))); diff != "" {
			t.Errorf("%q (-want +got):\n%s", header, diff)
		}
	}
}

func TestFind(t *testing.T) {
	for _, c := range []struct {
		line   string
		option Option
		value  string
		found  bool
	}{
		{"-a 1 --arr=2", Array, "2", true},
		{"--account=x -A y", Array, "", false},
		{"--ho", Hold, "", true},
		{"--hint=nomultithread", Hold, "", false},
		{"--wait-all-nodes=1 -w a1", Wait, "", false},
		{"--wrap='a b'", Wrap, "a b", true},
	} {
		value, found := Read([]byte("#!/bin/sh\n#SBATCH " + c.line)).Find(c.option)
		if value != c.value || found != c.found {
			t.Errorf("--%s in %q: got %q, %v", c.option.Long, c.line, value, found)
		}
	}
}

func TestDirectivesReadAsSbatchReadsThem(t *testing.T) {
	cluster := lab.Start(t)
	path := cluster.TempDir(t) + "/job.sbatch"
	for _, options := range []string{
		`-J "a b" # c`, `-Ja#b`, `--job-name='it'\''s #1'`, `--job-name "a \"b\" $HOME"`, `-J 'a\b'`, `-J a\#b`, `-OHJ a`,
		"-J a\n\n# c\n#SBATCH --job=b", "-J a\n #SBATCH -J b", "-J a\ntrue\n#SBATCH -J b",
	} {
		script := []byte("#!/bin/sh\n#SBATCH " + options + "\ntrue\n")
		if err := os.WriteFile(path, script, 0o600); err != nil {
			t.Fatal(err)
		}
		id := cluster.Run(t, "sbatch", "--parsable", "--hold", path)
		want := cluster.Run(t, "squeue", "-h", "-j", id, "-o", "%j")
		if got, _ := Read(script).Find(JobName); got != want {
			t.Errorf("%q: got the name %q, and sbatch %q", options, got, want)
		}
	}
}
