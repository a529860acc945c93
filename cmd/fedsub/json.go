package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/urfave/cli/v2"
)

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
