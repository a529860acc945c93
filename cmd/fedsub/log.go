package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/view/tty"
)

func setUpLog(c *cli.Context) error {
	level, err := logrus.ParseLevel(c.String("log-level"))
	if err != nil {
		return usageError(c, "--log-level is debug, info, warn or error, not %q", c.String("log-level"))
	}
	log.SetLevel(level)
	switch c.String("log-format") {
	case "text":
	case "json":
		log.SetFormatter(&logrus.JSONFormatter{})
	default:
		return usageError(c, "--log-format is text or json, not %q", c.String("log-format"))
	}
	return nil
}

// stampLog suits processes that write to a file, which is read later.
func stampLog() {
	if _, ok := log.Formatter.(remarkFormatter); ok {
		log.SetFormatter(&logrus.TextFormatter{DisableColors: true, FullTimestamp: true})
	}
}

// remarkFormatter writes for a person at a terminal.
type remarkFormatter struct{}

func (remarkFormatter) Format(entry *logrus.Entry) ([]byte, error) {
	line := "fedsub: "
	if entry.Level == logrus.WarnLevel {
		line += "warning: "
	}
	line += entry.Message
	for _, key := range slices.Sorted(maps.Keys(entry.Data)) {
		line += fmt.Sprint(": ", entry.Data[key])
	}
	var out []byte
	for part := range strings.SplitSeq(line, "\n") {
		out = append(append(out, tty.CleanLine(part)...), '\n')
	}
	return out, nil
}

// jsonFlag is the --json of every command that looks.
func jsonFlag() cli.Flag { return &cli.BoolFlag{Name: "json", Usage: "print JSON"} }

// rawControls are those that JSON allows in a string, and that some terminals obey.
var rawControls = regexp.MustCompile(`[\x{7f}-\x{9f}]`)

func printJSON(c *cli.Context, value any) error {
	var text strings.Builder
	out := json.NewEncoder(&text)
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	if err := out.Encode(value); err != nil {
		return err
	}
	_, err := fmt.Fprint(c.App.Writer, rawControls.ReplaceAllStringFunc(text.String(), func(control string) string {
		return fmt.Sprintf(`\u%04x`, []rune(control)[0])
	}))
	return err
}
