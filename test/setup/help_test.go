package setup

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// helps returns the help of every command that the help itself leads to, by the command's words.
func helps(r *rig.Rig, path ...string) map[string]string {
	help := r.Expect(0, append(path, "--help")...).Stdout
	all := map[string]string{}
	if len(path) > 0 {
		all[strings.Join(path, " ")] = help
	}
	_, list, _ := strings.Cut(help, "\nCOMMANDS:\n")
	list, _, _ = strings.Cut(list, "OPTIONS:")
	for _, match := range regexp.MustCompile(`(?m)^ +([a-z]+)(, \w+)*  `).FindAllStringSubmatch(list, -1) {
		if match[1] != "help" {
			for words, help := range helps(r, append(slices.Clone(path), match[1])...) {
				all[words] = help
			}
		}
	}
	return all
}

func TestEveryCommandHasExamples(t *testing.T) {
	t.Parallel()
	all := helps(rig.New(t))
	if all["submit"] == "" || all["cron install"] == "" {
		t.Fatalf("found only %d commands", len(all))
	}
	for words, help := range all {
		description, options, _ := strings.Cut(help, "OPTIONS:")
		_, examples, _ := strings.Cut(description, "Examples:")
		uses := regexp.MustCompile(`fedsub `+words+`\b([^|>#\n]*)`).FindAllStringSubmatch(examples, -1)
		if len(uses) == 0 {
			t.Errorf("fedsub %s has no example", words)
		}
		if strings.Contains(help, "COMMANDS:") {
			continue
		}
		for _, use := range uses {
			own, _, _ := strings.Cut(use[1], " -- ")
			for _, flag := range regexp.MustCompile(` --?[a-z][a-z-]*`).FindAllString(own, -1) {
				if !strings.HasPrefix(flag, " --log-") && !regexp.MustCompile(flag+`[ ,]`).MatchString(options) {
					t.Errorf("an example of fedsub %s has the unknown flag%s", words, flag)
				}
			}
		}
	}
}

func TestManPage(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "man")
	r := rig.New(t)
	page := run(with(r, "MANWIDTH=120"), "man", "--warnings=w", "-l", r.Write("fedsub.1", r.Expect(0, "man").Stdout))
	if !strings.HasPrefix(page, "FEDSUB(1)") || strings.Contains(page, "warning:") || strings.Contains(page, "demo-worker") {
		t.Errorf("man says:\n%s", page)
	}
	for words := range helps(r) {
		rig.Mentions(t, page, "\n   fedsub "+words)
	}
	rig.Mentions(t, page, "fedsub submit --gpus 1 --time 2h -- python train.py", "--dry-run", "EXIT STATUS")
}

func TestVersionAndSchema(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	version := decode[struct{ Version string }](t, r.Expect(0, "version", "--json").Stdout).Version
	if version == "" {
		t.Error("there is no version")
	}
	rig.Mentions(t, r.Expect(0, "version").Stdout, "fedsub version "+version)
	rig.Mentions(t, r.Expect(0, "--version").Stdout, "fedsub version "+version)
	if r.Expect(0, "schema").Stdout != string(spec.Schema()) {
		t.Error("the schema is not the reader's")
	}
}

// TestCompletion types into the real shells.
func TestCompletion(t *testing.T) {
	t.Parallel()
	for shell, start := range map[string][2]string{
		"bash": {"bash --norc", "source <(fedsub completion bash)"},
		"zsh":  {"zsh -f", "autoload compinit; compinit -u -D; source <(fedsub completion zsh)"},
		"fish": {"fish --no-config", "fedsub completion fish | source"},
	} {
		t.Run(shell, func(t *testing.T) {
			testenv.Need(t, shell, "tmux")
			r := rig.New(t)
			id := r.Submit("name: my model\ncommand: 'true'\n")
			r.Wait(0, id)
			r.Wait(0, r.Submit("name: Digits\ncommand: 'true'\n"))
			tmux := func(args ...string) string {
				return run(r, "tmux", append([]string{"-f", "/dev/null", "-S", r.Root + "/tmux"}, args...)...)
			}
			tmux("new-session", "-d", "-x", "200", "-y", "50", start[0])
			defer tmux("kill-server")
			await := func(text string) {
				t.Helper()
				testenv.Await(t, text, func() bool { return strings.Contains(tmux("capture-pane", "-p"), text) })
			}
			tmux("send-keys", start[1]+"; echo rea''dy", "Enter")
			await("ready")
			for typed, want := range map[string]string{
				"canc": "cancel", "cron ins": "cron install", "cron install --via scr": "cron install --via scrontab",
				"submit --dry": "submit --dry-run", "submit jo": "submit job.yaml", "init hyb": "init hybrid",
				"status my": "status " + id, "cancel --signal INT Dig": "cancel --signal INT Digits",
			} {
				tmux("send-keys", "C-u", "fedsub "+typed, "Tab", "END-OF-LINE")
				await("fedsub " + want + " END-OF-LINE")
			}
		})
	}
}
