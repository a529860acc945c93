// Package doctor finds out whether fedsub can work here, and says how to fix what stands in its way.
package doctor

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/manage/cron"
	"github.com/fedsub/fedsub/internal/remote/sshlink"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/slurm"
	"github.com/fedsub/fedsub/vast"
)

// Level is how much a finding matters.
type Level string

// The levels.
const (
	OK      Level = "ok"
	Note    Level = "note"    // something optional is absent
	Warning Level = "warning" // some runs will suffer
	Broken  Level = "broken"
)

// Finding is the result of one check. Every one that is not OK has a fix.
type Finding struct {
	Check  string `json:"check"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// ErrBroken means that a finding is Broken.
var ErrBroken = errors.New("something is broken; see its fix above")

// Verdict returns ErrBroken or nil.
func Verdict(findings []Finding) error {
	if slices.ContainsFunc(findings, func(f Finding) bool { return f.Level == Broken }) {
		return ErrBroken
	}
	return nil
}

// Print writes findings for a person, and returns their Verdict.
func Print(w io.Writer, findings []Finding) error {
	const indent = "\n                    "
	var b strings.Builder
	for _, f := range findings {
		fmt.Fprintf(&b, "%-8s %-10s %s", f.Level, f.Check, strings.ReplaceAll(plain(f.Detail), "\n", indent))
		if f.Fix != "" {
			b.WriteString(indent + "fix: " + plain(f.Fix))
		}
		b.WriteString("\n")
	}
	if _, err := io.WriteString(w, b.String()); err != nil {
		return err
	}
	return Verdict(findings)
}

// plain keeps what other machines said from steering the terminal.
func plain(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, strings.TrimSpace(text))
}

// Examine runs the checks that submit nothing and leave nothing behind. With jobFollows, Submit's
// findings come next, so it leaves out the guesses which that job settles.
func Examine(ctx context.Context, a *app.App, jobFollows bool) []Finding {
	self, _ := app.Executable()
	var unread []Finding
	renting, err := cron.Renting(a.Home)
	if err != nil {
		unread = []Finding{{"state", Warning, err.Error(), "`fedsub list` shows the runs that cannot be read"}}
	}
	nodeTest := cron.NodeTest
	if jobFollows {
		nodeTest = "the job below"
	}
	return slices.Concat(
		[]Finding{checkConfig(), checkBinary(self)}, checkSlurm(ctx, a, nodeTest), checkRay(ctx, a), checkFolders(a, jobFollows),
		unread, checkCron(ctx, a, nodeTest, renting), []Finding{checkSSH(ctx, a)}, checkVast(ctx, a, renting),
	)
}

// Unopened explains why app.Open failed.
func Unopened(err error) Finding {
	if bad := new(spec.Error); errors.As(err, &bad) {
		return Finding{"config", Broken, err.Error(), "correct the file; docs/configuration.md lists its keys"}
	}
	return Finding{"state", Broken, err.Error(), "set FEDSUB_HOME to a folder of your own that compute nodes see"}
}

func checkConfig() Finding {
	path := spec.ConfigPath(os.Getenv)
	if _, err := os.Stat(path); err != nil {
		path = "none of your own, and none is needed"
	}
	return Finding{"config", OK, path, ""}
}

func checkBinary(path string) Finding {
	platform := runtime.GOOS + "/" + runtime.GOARCH
	if runtime.GOOS != "linux" {
		return Finding{"binary", Note, platform + ": rentals and Linux hosts need a Linux build", "name one in the configuration, as `binaries: {linux/amd64: PATH}`"}
	}
	file, err := elf.Open(path)
	if err != nil {
		return Finding{"binary", Broken, "cannot read this program, to copy it for workers: " + err.Error(), "make it readable with chmod +r"}
	}
	defer file.Close()
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return Finding{"binary", Warning, platform + ", dynamically linked: it may not start in containers, on rentals or on older nodes", "build it with `CGO_ENABLED=0 go build ./cmd/fedsub`, or use a release archive"}
	}
	return Finding{"binary", OK, platform + ", static", ""}
}

func checkSlurm(ctx context.Context, a *app.App, nodeTest string) []Finding {
	one := func(level Level, detail, fix string) []Finding { return []Finding{{"slurm", level, detail, fix}} }
	if a.Slurm == nil {
		return one(Note, "sbatch is not on PATH, so runs use this machine", "on a cluster, use a login node, and `module load slurm` if the site asks for that")
	}
	const ask = "check SLURM_CONF and `scontrol ping`; if sinfo fails too, ask the site's administrators"
	version, err := a.Slurm.Version(ctx)
	if err != nil {
		return one(Broken, err.Error(), ask)
	}
	if _, err := a.Slurm.Queue(ctx); err != nil {
		return one(Broken, "Slurm "+version+" does not answer: "+err.Error(), ask)
	}
	partitions, err := a.Slurm.Partitions(ctx)
	detail := "Slurm " + version
	if up := slices.DeleteFunc(slices.Clone(partitions), func(p slurm.Partition) bool { return p.State != "UP" }); err != nil || len(partitions) == 0 {
		detail += "; it does not show its partitions, so it alone decides what fits"
	} else {
		detail += fmt.Sprintf("; %d of %d partitions are up", len(up), len(partitions))
	}
	findings := one(OK, detail, "")
	if version < "22.05" { // year and month, so the text sorts
		findings = one(Warning, detail+"; fedsub is made for 22.05 and later", nodeTest+" shows whether this one works")
	}
	if specs, err := spec.FromCommand([]string{"true"}, "/", spec.Options{Defaults: a.Defaults}); err == nil && len(partitions) > 0 {
		named := specs[0].Groups[0].Slurm.Partition
		if !slices.ContainsFunc(partitions, func(p slurm.Partition) bool {
			if named == "" {
				return p.Default
			}
			return slices.Contains(strings.Split(named, ","), p.Name)
		}) {
			detail := "the cluster has no default partition"
			if named != "" {
				detail = fmt.Sprintf("the configuration's default partition %q does not exist", named)
			}
			findings = append(findings, one(Warning, detail, "put `defaults: {slurm: {partition: "+partitions[0].Name+"}}`, or another, in the configuration")...)
		}
	}
	return findings
}

func checkCron(ctx context.Context, a *app.App, nodeTest string, renting bool) (findings []Finding) {
	s, err := cron.Inspect(ctx, a, nodeTest)
	switch {
	case err != nil:
		return []Finding{{"cron", Broken, err.Error(), "run `fedsub cron install`"}}
	case !s.Installed && renting:
		return []Finding{{"cron", Warning, "not installed, and an active run may rent", "run `fedsub cron install`, or keep `fedsub wait` running"}}
	case !s.Installed:
		fix := "if you use those, keep `fedsub wait` running: there is no crontab, scrontab or sbatch here"
		if slices.ContainsFunc(cron.Ways, func(via string) bool { return cron.Available(a, via) == nil }) {
			fix = "if you use those, run `fedsub cron install`"
		}
		return []Finding{{"cron", Note, "not installed; rentals, other hosts and fedsub's own queue need ticks", fix}}
	}
	for i, p := range s.Problems {
		level := Warning
		if s.Stopped && i == 0 {
			level = Broken
		}
		findings = append(findings, Finding{"cron", level, p.What, p.Fix})
	}
	if len(findings) == 0 {
		findings = append(findings, Finding{"cron", OK, fmt.Sprintf("a tick every %s through %s", cron.Period(time.Duration(s.Every)*time.Second), s.Via), ""})
	}
	return findings
}

func checkSSH(ctx context.Context, a *app.App) Finding {
	const fix = "install OpenSSH's client"
	needed := Note
	if len(a.Config.Hosts) > 0 || a.Vast != nil {
		needed = Broken
	}
	version, err := sshlink.ClientVersion(ctx)
	if err != nil && version == "" {
		return Finding{"ssh", needed, err.Error(), fix}
	}
	if err != nil {
		return Finding{"ssh", needed, err.Error(), sshlink.UpgradeAdvice}
	}
	if _, err := exec.LookPath("ssh-keygen"); err != nil && a.Vast != nil {
		return Finding{"ssh", Broken, "rentals need ssh-keygen, which is not on PATH", fix}
	}
	return Finding{"ssh", OK, version, ""}
}

func checkVast(ctx context.Context, a *app.App, renting bool) (findings []Finding) {
	_, source := vast.FindKey(os.Getenv)
	if a.Vast == nil {
		level := Note
		if renting {
			level = Broken
		}
		return []Finding{{"vast", level, "there is no key, so nothing can be rented or destroyed", "to rent, put a key in ~/.config/vastai/vast_api_key, with mode 600"}}
	}
	credit, err := askCredit(ctx, a.Vast)
	switch {
	case errors.Is(err, vast.ErrAuth):
		findings = append(findings, Finding{"vast", Broken, err.Error(), "make a new key in vast.ai's console, and put it in " + source})
	case err != nil:
		findings = append(findings, Finding{"vast", Broken, err.Error(), "check VAST_URL; if the site has a proxy, set HTTPS_PROXY"})
	case credit <= 0:
		findings = append(findings, Finding{"vast", Broken, fmt.Sprintf("the account has $%.2f of credit", credit), "add credit on vast.ai's billing page"})
	default:
		detail := fmt.Sprintf("$%.2f of credit, with the key in %s", credit, source)
		if rental.Pretend(a.MarketURL) {
			detail += "; it is pretend, as VAST_URL names a stand-in"
		} else if a.MarketURL != "" {
			detail += "; VAST_URL is not vast.ai's usual address"
		}
		findings = append(findings, Finding{"vast", OK, detail, ""})
		if !mayReadBills(ctx, a.Vast) {
			findings = append(findings, Finding{"vast", Warning, "the key may not read charges, so budgets count each rental's worst case", "give the key billing_read"})
		}
	}
	if info, err := os.Stat(source); source != "VAST_API_KEY" && err == nil && info.Mode()&0o077 != 0 {
		findings = append(findings, Finding{"vast", Warning, "the key's file is open to other users", "chmod 600 " + source})
	}
	return findings
}

// mayReadBills is false only if vast says so.
func mayReadBills(ctx context.Context, client *vast.Client) bool {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	_, err := client.Charges(ctx, time.Now(), time.Now())
	return !errors.Is(err, vast.ErrAuth)
}

func askCredit(ctx context.Context, client *vast.Client) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	return client.Credit(ctx)
}
