package tty

import (
	"flag"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")
	m.Run()
}

func TestCleanLine(t *testing.T) {
	for text, want := range map[string]string{
		"plain\tnaïve 日本語":                  "plain\tnaïve 日本語",
		"\x1b[1;31mred\x1b[0m":              "red",
		"a\x1b[2J\x1b[H\x1bcb":              "ab",
		"\x1b]0;title\x07after":             "after",
		"\x1b]8;;x\x1b\\link\x1b]8;;\x1b\\": "link",
		"\x1b]0;never closed":               "0;never closed",
		"c1 \u009b31mred \u009d":            "c1 red ",
		"bell\a back\b del\x7f nul\x00":     "bell back del nul",
		"bad \xff\x9b bytes":                "bad \ufffd\ufffd bytes",
		"turn\u202eed":                      "turned",
		"\x1b\x1b[0m[31mnested":             "[31mnested",
	} {
		if got := CleanLine(text); got != want {
			t.Errorf("CleanLine(%q) = %q, want %q", text, got, want)
		}
	}
	if got := Clean("one\r\ntwo\tthree"); got != "one two three" {
		t.Errorf("Clean gave %q", got)
	}
}

func awkward() *rapid.Generator[string] {
	pieces := []string{"\x1b", "[", "]", "m", "31", "\a", "\r", "\n", "\xc2", "\x9b", "\u009b", "日", "e\u0301", "👩‍🔬", " ", "word"}
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 40), func(parts []string) string { return strings.Join(parts, "") })
}

func TestLayoutFitsAndHoldsOnlyText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		style := Style{Width: rapid.IntRange(1, 50).Draw(t, "width"), Unicode: rapid.Bool().Draw(t, "unicode")}
		a, b := awkward().Draw(t, "a"), awkward().Draw(t, "b")
		lines := style.Wrap(Red, a, style.Width, rapid.IntRange(0, 3).Draw(t, "most"))
		lines = append(lines, style.Table([][]Line{Header("A", "B"), {Red.Text(a), Dim.Text(b)}, {Red.Text(b), nil}})...)
		for _, line := range lines {
			if text := style.Render(line); line.Width() > style.Width || !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
				t.Fatalf("%q is %d wide", text, line.Width())
			}
		}
	})
}

func render(style Style, lines []Line) (texts []string) {
	for _, line := range lines {
		texts = append(texts, style.Render(line))
	}
	return texts
}

func TestTable(t *testing.T) {
	rows := [][]Line{
		Header("NAME", "UNUSED", "N", "NOTE"),
		{Plain.Text("日本語"), nil, Plain.Text("1"), Plain.Text("a rather long note")},
		{Plain.Text("b"), nil, nil, Plain.Text("short")},
	}
	for width, want := range map[int][]string{
		0:  {"NAME    N  NOTE", "日本語  1  a rather long note", "b          short"},
		22: {"NAME    N  NOTE", "日本語  1  a rather...", "b          short"},
		15: {"NAME    N", "日本語  1", "b"},
	} {
		style := Style{Width: width}
		if diff := cmp.Diff(want, render(style, style.Table(rows))); diff != "" {
			t.Errorf("width %d (-want +got):\n%s", width, diff)
		}
	}
}

func TestWrap(t *testing.T) {
	want := []string{"needs 8", "GPUs, and", "3 are f..."}
	if diff := cmp.Diff(want, render(Style{}, Style{}.Wrap(Plain, "needs 8 GPUs, and 3 are free now", 10, 3))); diff != "" {
		t.Error(diff)
	}
}
