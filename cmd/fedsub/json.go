package main

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"
)

// jsonFlag is the --json of every command that looks.
func jsonFlag() cli.Flag { return &cli.BoolFlag{Name: "json", Usage: "print JSON"} }

// isRawControl reports a control character that JSON allows in a string, and that some terminals obey.
func isRawControl(r rune) bool { return r >= 0x7f && r <= 0x9f }

func printJSON(c *cli.Context, value any) error {
	text, err := encodeJSON(value, "", "  ")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(c.App.Writer, text)
	return err
}

// encodeJSON takes a prefix and an indent as json.MarshalIndent does. With neither it gives one line.
func encodeJSON(value any, prefix, indent string) (string, error) {
	var text strings.Builder
	out := json.NewEncoder(&text)
	out.SetIndent(prefix, indent)
	out.SetEscapeHTML(false)
	if err := out.Encode(value); err != nil {
		return "", err
	}
	encoded := strings.TrimSuffix(text.String(), "\n")
	if !strings.ContainsFunc(encoded, isRawControl) {
		return encoded, nil
	}
	var safe strings.Builder
	for _, r := range encoded {
		if isRawControl(r) {
			fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String(), nil
}
