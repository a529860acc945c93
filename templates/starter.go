package templates

import (
	"embed"
	"io/fs"
)

//go:embed starter/*.py starter/*.tmpl
var starters embed.FS

// Starters returns the files that fedsub init starts a project from, in the folder "starter":
// training scripts, and text/template sources of specs. Their names and contents may change with
// any release.
func Starters() fs.FS { return starters }
