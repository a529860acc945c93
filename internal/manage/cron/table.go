package cron

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/fedsub/fedsub/slurm"
)

// schedule writes a period as cron's five fields. No gap between two ticks is longer than it.
func schedule(every time.Duration) (string, error) {
	switch {
	case every >= time.Minute && every < time.Hour && every%time.Minute == 0:
		return step(int(every/time.Minute)) + " * * * *", nil
	case every >= time.Hour && every < 24*time.Hour && every%time.Hour == 0:
		return "0 " + step(int(every/time.Hour)) + " * * *", nil
	}
	return "", fmt.Errorf("cron cannot tick every %v; use whole minutes from 1m to 59m, or whole hours from 1h to 23h", Period(every))
}

// step writes a field that matches every nth value. scrontab refuses a step of 1.
func step(n int) string {
	if n == 1 {
		return "*"
	}
	return fmt.Sprintf("*/%d", n)
}

// quote makes a word for a shell that may get it through cron. Cron ends a command at a bare % and
// takes the backslash from \%, and Debian's also halves \\; scrontab does neither. So a % is escaped
// outside the quotes, where both readings agree, and two backslashes never meet.
func quote(word string) string {
	return "'" + strings.NewReplacer(`'`, `'\''`, `%`, `'\%'`, `\`, `\''`).Replace(word) + "'"
}

// entry returns a record's lines, each of which holds its name.
func entry(r *Record, command string) []string {
	when, _ := schedule(r.Every) // Plan has checked it
	line := when + " " + command + " # " + r.Name
	if r.Via == Crontab {
		return []string{line}
	}
	return []string{"#SCRON --job-name=" + r.Name + " " + strings.Join(r.Options, " "), line}
}

// edit returns a table with entry in place of the lines that hold name. All else stays as it is.
func edit(text, name string, entry []string) string {
	var kept []string
	at := -1
	for line := range strings.Lines(text) {
		if !strings.Contains(line, name) {
			kept = append(kept, line)
		} else if at < 0 {
			at = len(kept)
		}
	}
	if at < 0 {
		at = len(kept)
	}
	if len(entry) > 0 {
		if at > 0 && !strings.HasSuffix(kept[at-1], "\n") {
			kept[at-1] += "\n"
		}
		kept = slices.Insert(kept, at, strings.Join(entry, "\n")+"\n")
	}
	return strings.Join(kept, "")
}

// enabled reports whether a table has a live entry of that name. scrontab comments out one whose
// job was cancelled.
func enabled(text, name string) bool {
	for line := range strings.Lines(text) {
		if strings.Contains(line, name) && !strings.HasPrefix(strings.TrimSpace(line), "#") {
			return true
		}
	}
	return false
}

// table is crontab or scrontab, which take the same arguments.
type table string

func (t table) find() error {
	if _, err := exec.LookPath(string(t)); err != nil {
		return fmt.Errorf("%s is not on PATH", t)
	}
	return nil
}

// read never takes a failure for an empty table: writing that back would erase the user's entries.
func (t table) read(ctx context.Context) (string, error) {
	text, err := t.run(ctx, "", "-l")
	if err != nil && meansNoTable(err.Error()) {
		return "", nil
	}
	return text, err
}

// meansNoTable recognises what crontab says to a user who has none yet.
func meansNoTable(message string) bool {
	fromBusyBox := strings.Contains(message, "can't open") && strings.HasSuffix(message, "No such file or directory")
	return strings.Contains(message, "no crontab for") || fromBusyBox
}

func (t table) put(ctx context.Context, name string, entry []string) error {
	defer lockTables(ctx)()
	before, err := t.read(ctx)
	if err != nil {
		return err
	}
	// A write makes scrontab submit all of the user's entries again, so none is made in vain.
	if after := edit(before, name, entry); after != before {
		_, err = t.run(ctx, after, "-")
	}
	return err
}

// lockTables keeps a user's several homes from editing at once, where it can.
func lockTables(ctx context.Context) (unlock func()) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	lock := flock.New(filepath.Clean(os.Getenv("HOME")), flock.SetFlag(os.O_RDONLY))
	_, _ = lock.TryLockContext(ctx, 20*time.Millisecond)
	return func() { _ = lock.Close() }
}

func (t table) run(ctx context.Context, input, arg string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, string(t), arg)
	cmd.Env = append(slurm.CleanEnv(os.Environ()), "LC_ALL=C", "VAST_API_KEY=")
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = strings.NewReader(input), &stdout, &stderr, time.Second
	err := cmd.Run()
	if exit := new(exec.ExitError); errors.As(err, &exit) && exit.Exited() {
		said := stderr.String()
		if said == "" {
			said = stdout.String()
		}
		said = strings.Join(strings.Fields(said), " ")
		if said != "" {
			err = errors.New(said)
		}
	}
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", t, arg, err)
	}
	return stdout.String(), nil
}

// Period writes a duration as --every takes it: 5m, not 5m0s.
func Period(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
