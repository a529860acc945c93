package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/sirupsen/logrus"
	"github.com/urfave/cli/v2"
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
	return []byte(line + "\n"), nil
}

// jsonFlag is the --json of every command that looks.
func jsonFlag() cli.Flag { return &cli.BoolFlag{Name: "json", Usage: "print JSON"} }

func printJSON(c *cli.Context, value any) error {
	out := json.NewEncoder(c.App.Writer)
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(value)
}
