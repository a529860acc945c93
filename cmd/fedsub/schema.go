package main

import (
	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/spec"
)

var _ = register(&cli.Command{
	Name: "schema", Category: categorySetUp, Usage: "Print the JSON Schema of specs, for editors",
	Description: `Editors that use the YAML language server then complete and check keys, in a spec whose first
line is "# yaml-language-server: $schema=fedsub.schema.json".

Examples:
  fedsub schema > fedsub.schema.json`,
	Before: noArguments,
	Action: func(c *cli.Context) error {
		_, err := c.App.Writer.Write(spec.Schema())
		return err
	},
})
