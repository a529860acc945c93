package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/show/tty"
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
