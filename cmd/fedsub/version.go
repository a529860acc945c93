package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/store"
)

// release is set by scripts/release.
var release string

// version is the release or, in a build from a clone, what Go derives from the commit.
func version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

var _ = register(&cli.Command{
	Name: "version", Category: categorySetUp, Usage: "Print the version",
	Description: `The JSON also has the versions of the state folder's format, of the newest run format, and of the
agents' protocol.

Examples:
  fedsub version
  fedsub version --json`,
	Flags:  []cli.Flag{jsonFlag()},
	Before: noArguments,
	Action: func(c *cli.Context) error {
		platform := runtime.GOOS + "/" + runtime.GOARCH
		if c.Bool("json") {
			return printJSON(c, map[string]any{
				"version": version(), "platform": platform, "go": runtime.Version(),
				"state_format": store.HomeFormat, "run_format": store.RunFormat, "protocol": store.Protocol,
			})
		}
		_, err := fmt.Fprintf(c.App.Writer, "fedsub version %s (%s, %s)\n", version(), platform, runtime.Version())
		return err
	},
})
