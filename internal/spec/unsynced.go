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
	for _, g := range s.Groups {
		evaluates := s.Federate != nil && g.Name == EvaluateGroup
		if g.Gang != "" || evaluates && !s.remote() { // these never leave the site
			continue
		}
		for _, word := range scriptWord.FindAllString(g.Command.Shell+" "+strings.Join(g.Command.Argv, " "), -1) {
			path := filepath.Join(g.Workdir, word)
			name, err := filepath.Rel(s.Dir, path)
			if _, absent := os.Stat(path); absent != nil || err != nil || filepath.IsAbs(word) || !filepath.IsLocal(name) {
				continue
			}
			covers := func(synced string) bool {
				below, err := filepath.Rel(synced, name)
				return err == nil && filepath.IsLocal(below)
			}
			if !slices.ContainsFunc(g.Sync, covers) && !slices.Contains(missing, name) {
				missing = append(missing, name)
			}
		}
	}
	return missing
}
