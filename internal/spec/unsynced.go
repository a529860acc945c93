package spec

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var scriptWord = regexp.MustCompile(`[\w./~$-]+\.(py|sh|R|jl)\b`)

// Unsynced lists the scripts of the spec's folder that its commands name and that sync leaves
// behind, so that another machine would lack them. It goes by the commands' words alone.
func (s *Spec) Unsynced() (missing []string) {
	type invocation struct{ workdir, text string }
	scripts := map[invocation][]string{} // many groups may inherit one command
	for _, g := range s.Groups {
		evaluates := s.Federate != nil && g.Name == EvaluateGroup
		staysOnSite := g.Gang != "" || (evaluates && !s.remote())
		if staysOnSite {
			continue
		}
		command := invocation{g.Workdir, g.Command.Shell + " " + strings.Join(g.Command.Argv, " ")}
		if _, known := scripts[command]; !known {
			scripts[command] = s.scriptsIn(command.text, command.workdir)
		}
		for _, name := range scripts[command] {
			covers := func(synced string) bool {
				below, err := filepath.Rel(synced, name)
				return err == nil && filepath.IsLocal(below)
			}
			if !slices.ContainsFunc(g.SyncedPaths(), covers) {
				missing = append(missing, name)
			}
		}
	}
	return distinct(missing)
}

// scriptsIn finds the scripts of the spec's folder that a command names, relative to that folder.
func (s *Spec) scriptsIn(command, workdir string) (names []string) {
	for _, word := range distinct(scriptWord.FindAllString(command, -1)) {
		path := filepath.Join(workdir, word)
		name, err := filepath.Rel(s.Dir, path)
		inProject := err == nil && !filepath.IsAbs(word) && filepath.IsLocal(name)
		if !inProject {
			continue
		}
		if _, err := os.Stat(path); err == nil {
			names = append(names, name)
		}
	}
	return names
}
