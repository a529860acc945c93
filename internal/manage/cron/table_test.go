package cron

import (
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestSchedule(t *testing.T) {
	for every, want := range map[time.Duration]string{
		time.Minute: "* * * * *", time.Hour: "0 * * * *", 7 * time.Minute: "*/7 * * * *", 2 * time.Hour: "0 */2 * * *",
		0: "", -time.Minute: "", 30 * time.Second: "", 90 * time.Second: "", 90 * time.Minute: "", 24 * time.Hour: "",
	} {
		if got, err := schedule(every); got != want || (err == nil) != (want != "") {
			t.Errorf("%v: got %q, %v; want %q", every, got, err, want)
		}
	}
}

// throughCron does to a command what cron does before the shell sees it.
func throughCron(line string, halve bool) string {
	var out strings.Builder
	for i := 0; i < len(line) && line[i] != '%'; i++ {
		if line[i] == '\\' && i+1 < len(line) {
			i++
			if line[i] != '%' && (line[i] != '\\' || !halve) {
				out.WriteByte('\\')
			}
		}
		out.WriteByte(line[i])
	}
	return out.String()
}

func TestQuoteSurvivesEveryCron(t *testing.T) {
	testenv.Need(t, "sh")
	words := []string{""}
	for range 3 {
		for _, word := range slices.Clone(words) {
			for _, c := range `%\'"$ #é` {
				words = append(words, word+string(c))
			}
		}
	}
	line, want := "printf '\\%s|'", ""
	for _, word := range words {
		line, want = line+" "+quote(word), want+word+"|"
	}
	for name, script := range map[string]string{
		"Debian's cron": throughCron(line, true), "cronie": throughCron(line, false), "scrontab": strings.Replace(line, `\%s`, "%s", 1),
	} {
		if got, err := exec.Command("sh", "-c", script).Output(); err != nil || string(got) != want {
			t.Errorf("%s changes the words: %v", name, err)
		}
	}
}

func TestEditTouchesOnlyItsOwnLines(t *testing.T) {
	const name = "fedsub-cron-1"
	rapid.Check(t, func(t *rapid.T) {
		foreign := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{
			"\n", "MAILTO=me\n", "# note \r\n", "* * * * * fedsub tick\n", "* * * * * x # fedsub-cron-2\n", "#SCRON -p x\n",
		})).Draw(t, "lines"), "")
		first := edit(foreign, name, []string{"#SCRON " + name, "old # " + name})
		second := edit(first+foreign, name, []string{"new # " + name})
		if second != foreign+"new # "+name+"\n"+foreign || !enabled(second, name) {
			t.Fatalf("replaced: %q", second)
		}
		if removed := edit(second, name, nil); removed != foreign+foreign || enabled(removed, name) {
			t.Fatalf("removed: %q", removed)
		}
	})
	if got := edit("last", name, []string{name}); got != "last\n"+name+"\n" {
		t.Errorf("after a line with no end: %q", got)
	}
	if enabled("#DISABLED: * * * * * x # "+name+"\n", name) {
		t.Error("a disabled entry counts")
	}
}

func TestEnvironment(t *testing.T) {
	t.Chdir("/")
	got := environment(func(name string) string {
		return map[string]string{"HOME": "/h", "PATH": ".:/opt/slurm/bin::bin:/bin", "SLURM_CONF": "s.conf", "VAST_API_KEY": "secret", "SLURM_JOB_ID": "7"}[name]
	})
	want := map[string]string{"HOME": "/h", "PATH": "/opt/slurm/bin:/bin", "SLURM_CONF": "/s.conf", "FEDSUB_CONFIG": "/h/.config/fedsub/config.yaml"}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestJobOptionsStayText(t *testing.T) {
	got, err := jobOptions(spec.SlurmOptions{Account: "a #b", Options: []string{"--reservation=x"}})
	if err != nil || !slices.Contains(got, `--account="a #b"`) || !slices.Contains(got, "--reservation=x") {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := jobOptions(spec.SlurmOptions{Partition: "a\necho"}); err == nil {
		t.Error("a line break was accepted")
	}
}

func TestOverdue(t *testing.T) {
	start := time.Unix(1e9, 0)
	r := Record{Via: Crontab, Every: 5 * time.Minute, Installed: start}
	for _, c := range []struct {
		last, now time.Duration // since the install; a last of zero is none
		late      bool
	}{{0, 11 * time.Minute, false}, {0, 13 * time.Minute, true}, {-time.Hour, time.Minute, false}, {time.Hour, 70 * time.Minute, false}, {time.Hour, 2 * time.Hour, true}} {
		var last *Pass
		if c.last != 0 {
			last = &Pass{Time: start.Add(c.last)}
		}
		if got := r.overdue(last, start.Add(c.now)); (len(got) > 0) != c.late {
			t.Errorf("%+v: %v", c, got)
		}
	}
}
