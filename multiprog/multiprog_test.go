package multiprog_test

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/multiprog"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func TestRender(t *testing.T) {
	got, err := multiprog.Render(
		multiprog.Program{Tasks: 1, Args: []string{"/a b", "it's"}},
		multiprog.Program{Tasks: 3, Args: []string{"c", "%t"}, AppendRank: true})
	if want := "0 '/a b' 'it'\\''s'\n1-3 'c' '%t' %t\n"; err != nil || string(got) != want {
		t.Errorf("got %q, %v", got, err)
	}
	one := func(args ...string) []multiprog.Program { return []multiprog.Program{{Tasks: 1, Args: args}} }
	for want, programs := range map[string][]multiprog.Program{
		"at least one program": nil,
		"at least one task":    {{Args: []string{"x"}}},
		"control character":    one("x", "a\nb"),
		"at most 126":          one(slices.Repeat([]string{"x"}, 128)...),
		"at most 16380":        one(strings.Repeat("x", 16380)),
		"at most 60000":        slices.Repeat(one(strings.Repeat("x", 16000)), 4),
	} {
		if _, err := multiprog.Render(programs...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}

func TestArgumentsArriveUnchangedOnRealSlurm(t *testing.T) {
	l := lab.Start(t)
	dir := l.TempDir(t)
	program := filepath.Join(dir, "it's 100%t")
	if err := os.WriteFile(program, []byte("#!/bin/sh\nprintf '<%s>\\n' \"$@\"\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	for name, args := range map[string][]string{
		"odd":     {"$HOME", "~", "*", "a b", `"c d"`, "", "%t", "%%", "%", "#", "'", "''", `a\b`, `\'`, " é ", `\`},
		"most":    slices.Repeat([]string{"x"}, 126),
		"longest": {strings.Repeat("x", 16380-len(program)-len(`0 '\''' ''`)-1)},
	} {
		file, err := multiprog.Render(multiprog.Program{Tasks: 1, Args: append([]string{program}, args...)})
		if err != nil {
			t.Fatal(err)
		}
		conf := filepath.Join(dir, name)
		if err := os.WriteFile(conf, file, 0o644); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff("<"+strings.Join(args, ">\n<")+">", l.Run(t, "srun", "-n1", "--multi-prog", conf)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}

	hosts := []string{"n9", "n10", "n011", "n012", "n7", "r1-n1", "r1-n2", "login"}
	if got := l.Run(t, "scontrol", "show", "hostnames", multiprog.Compress(hosts)); got != strings.Join(hosts, "\n") {
		t.Errorf("Slurm expands %s to %q", multiprog.Compress(hosts), got)
	}
}

func TestExpand(t *testing.T) {
	for list, want := range map[string]string{
		"": "", "a1, b": "a1 b", "n[08-10,3]x,c1": "n08x n09x n10x n3x c1", "r[1-2]n[1,3]": "r1n1 r1n3 r2n1 r2n3", "a1,a1": "a1 a1",
	} {
		if got, err := multiprog.Expand(list); err != nil || strings.Join(got, " ") != want {
			t.Errorf("%q: got %v, %v", list, got, err)
		}
	}
	for _, list := range []string{
		"a[1", "a]", "a[]", "a[2-1]", "a[x]", "a[[1]]", "a\nb", "./file", "n[1-999999999]", "a[1-999]b[1-999]",
		"a[1-99999],b[1-99999]", strings.Repeat("x", 256),
	} {
		if got, err := multiprog.Expand(list); err == nil {
			t.Errorf("%q gave %d hosts", list, len(got))
		}
	}
}

func TestCompress(t *testing.T) {
	if got := multiprog.Compress(strings.Fields("a1 a2 a3 a5 c1 n08 n09 n10 x")); got != "a[1-3,5],c1,n[08-10],x" {
		t.Errorf("got %s", got)
	}
	rapid.Check(t, func(t *rapid.T) {
		hosts := rapid.SliceOf(rapid.StringMatching(`(n|r1-n)(0{0,2}[0189]{0,2}|[01]{11})`)).Draw(t, "hosts")
		if got, err := multiprog.Expand(multiprog.Compress(hosts)); err != nil || !slices.Equal(got, hosts) {
			t.Fatalf("%s gave %v, %v", multiprog.Compress(hosts), got, err)
		}
	})
}

func TestHostfile(t *testing.T) {
	if got, err := multiprog.Hostfile([]string{"a1", "a2", "a2"}); err != nil || string(got) != "a1\na2\na2\n" {
		t.Errorf("got %q, %v", got, err)
	}
	for _, hosts := range [][]string{nil, {""}, {"a[1-2]"}, {"a1\na2"}} {
		if got, err := multiprog.Hostfile(hosts); err == nil {
			t.Errorf("%q gave %q", hosts, got)
		}
	}
}
