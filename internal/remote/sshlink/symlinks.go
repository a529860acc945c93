package sshlink

import (
	"os"
	"path/filepath"
	"strings"
)

// groupByLink groups outputs by the last symbolic link to a folder on the way to each, or by "." if
// there is none. Such a link is the user's own, often to scratch space. A fetch never makes a link
// and never leaves the folder that it starts in, so it must start behind this one.
func groupByLink(project string, outputs []string) map[string][]string {
	groups := map[string][]string{}
	for _, output := range outputs {
		folder, name := filepath.Clean(output), "."
		for folder != "." && !isLinkToFolder(filepath.Join(project, folder)) {
			name = filepath.Join(filepath.Base(folder), name)
			folder = filepath.Dir(folder)
		}
		groups[folder] = append(groups[folder], name)
	}
	return groups
}

func isLinkToFolder(path string) bool {
	if _, err := os.Readlink(path); err != nil {
		return false
	}
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// fetchedThroughDeeperLink reports whether a file is among the outputs of a link that is deeper than folder.
func fetchedThroughDeeperLink(groups map[string][]string, folder, file string) bool {
	for link, names := range groups {
		inside, isBehindLink := strings.CutPrefix(file, link+"/")
		isDeeper := folder == "." || len(link) > len(folder)
		if isBehindLink && isDeeper && overlaps(inside, names) {
			return true
		}
	}
	return false
}
