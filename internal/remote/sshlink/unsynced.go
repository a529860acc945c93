package sshlink

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/spec"
)

var (
	missingLine   = regexp.MustCompile(`(?i)no such file|not found|not exist|(can't|cannot|could not|unable to) (open|find|access|stat|read)`)
	missingModule = regexp.MustCompile(`No module named '?([\w.]+)`)
	quotedName    = regexp.MustCompile(`(?:^|\s)['"]([^'"]+)['"]`)
	bareName      = regexp.MustCompile(`[^\s'"‘’:;,=&|<>()\[\]]+`)
)

// adviseSync returns what to add to a command's failure if that may come of a file left at home.
func (e *attemptExecutor) adviseSync(ctx context.Context, command spec.Command) string {
	if e.options.SharesProject {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, e.logTimeout())
	defer cancel()
	e.copyWholeLog(ctx)
	names := unsynced(e.run.Spec.CodeDir(), e.codeDir, e.group, command, e.logTail())
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf(" (the project has files that were not sent there; add %s to `sync` in the spec)", ferry.Sanitize(strings.Join(names, " and ")))
}

// unsynced lists the first few files in the project's folder dir that sync leaves behind, and that the
// command names or its log calls missing. code is the far folder that stands for dir.
func unsynced(dir, code string, g *spec.Group, command spec.Command, log string) (names []string) {
	const most = 4
	// find returns a word's name in the project, or "" if the project has no such file.
	find := func(from, word string) string {
		if _, rest, ok := strings.Cut(word, code+"/"); ok {
			from, word = dir, rest
		}
		name, err := filepath.Rel(dir, filepath.Join(from, word))
		// An absolute path would be no more use there if its file were synced.
		if err != nil || filepath.IsAbs(word) || !filepath.IsLocal(name) || name == "." {
			return ""
		}
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			return ""
		}
		return name
	}
	add := func(name string) {
		if name != "" && len(names) < most && !overlaps(name, g.SyncedPaths()) && !overlaps(name, names) {
			names = append(names, name)
		}
	}
	// Python looks for modules beside its script.
	moduleDirs := []string{g.Workdir}
	for _, word := range slices.Concat(namesIn(command.Shell), command.Argv, namesIn(strings.Join(command.Argv, " "))) {
		name := find(g.Workdir, word)
		// A folder's name is too often just a word, and an output is for the command to make.
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && !info.IsDir() && !overlaps(name, g.Outputs) {
			add(name)
			moduleDirs = append(moduleDirs, filepath.Join(dir, filepath.Dir(name)))
		}
	}
	for line := range strings.Lines(log) {
		if match := missingModule.FindStringSubmatch(line); match != nil {
			module := strings.ReplaceAll(match[1], ".", "/")
			for _, from := range moduleDirs {
				add(find(from, module+".py"))
				add(find(from, module))
			}
		} else if missingLine.MatchString(line) {
			for _, word := range namesIn(line) {
				add(find(g.Workdir, word))
			}
		}
	}
	return names
}

// namesIn lists the parts of a text that could be paths.
func namesIn(text string) (names []string) {
	for _, match := range quotedName.FindAllStringSubmatch(text, -1) {
		names = append(names, match[1])
	}
	return append(names, bareName.FindAllString(text, -1)...)
}

// overlaps reports whether name is one of the paths, lies in one, or holds one.
func overlaps(name string, paths []string) bool {
	return slices.ContainsFunc(paths, func(path string) bool {
		return path == "." || strings.HasPrefix(name+"/", path+"/") || strings.HasPrefix(path, name+"/")
	})
}
