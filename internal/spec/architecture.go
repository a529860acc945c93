package spec

import (
	"cmp"
	"fmt"
	"strings"
)

// unameOf has the architectures that `uname -m`, and so Slurm, calls by another name than Go does.
var unameOf = map[string]string{"amd64": "x86_64", "arm64": "aarch64", "386": "i686", "arm": "armv7l"}

// Architecture returns what `uname -m` says on Linux, given Go's name.
func Architecture(goarch string) string { return cmp.Or(unameOf[goarch], goarch) }

// LinuxBinaries returns the entries of `binaries` that are for Linux, by Architecture.
func (c Config) LinuxBinaries() map[string]string {
	paths := map[string]string{}
	for platform, path := range c.Binaries {
		if goarch, isLinux := strings.CutPrefix(platform, "linux/"); isLinux {
			paths[Architecture(goarch)] = path
		}
	}
	return paths
}

// AdviseBinary says how to get a fedsub for nodes of an Architecture.
func AdviseBinary(architecture string) string {
	goarch := architecture
	for name, uname := range unameOf {
		if uname == architecture {
			goarch = name
		}
	}
	return fmt.Sprintf("there is no fedsub for those; get this version's build for linux/%s, "+
		"name it in the configuration as `binaries: {linux/%[1]s: PATH}`, and submit again", goarch)
}
