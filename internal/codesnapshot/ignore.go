package codesnapshot

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"
)

// ignoreRules are the patterns that apply in one folder, the weakest first. They match absolute paths.
type ignoreRules []gitignore.Pattern

// with adds the patterns of a folder's .gitignore, if it has one.
func (rules ignoreRules) with(dir string) (ignoreRules, error) {
	path := filepath.Join(dir, ".gitignore")
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return rules, nil
	}
	if err != nil || !info.Mode().IsRegular() {
		return rules, err
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	rules = slices.Clone(rules)
	const byteOrderMark = "\uFEFF"
	for line := range strings.Lines(strings.TrimPrefix(string(data), byteOrderMark)) {
		line = strings.TrimRight(line, "\r\n")
		if strings.TrimSpace(line) != "" && !strings.HasPrefix(line, "#") {
			rules = append(rules, gitignore.ParsePattern(line, components(dir)))
		}
	}
	return rules, nil
}

func (rules ignoreRules) ignore(path string, isDir bool) bool {
	return gitignore.NewMatcher(rules).Match(components(path), isDir)
}

func components(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == filepath.Separator })
}

// rulesAbove returns the patterns that a project inherits from the repository that it lies in.
func rulesAbove(project string) (ignoreRules, error) {
	var above []string
	for dir := project; !exists(filepath.Join(dir, ".git")); {
		if dir == filepath.Dir(dir) {
			return nil, nil // there is no repository
		}
		dir = filepath.Dir(dir)
		above = append(above, dir)
	}
	var rules ignoreRules
	for _, dir := range slices.Backward(above) {
		var err error
		rules, err = rules.with(dir)
		if err != nil {
			return nil, err
		}
	}
	// A repository that ignores the whole project says nothing of which of its files are code.
	if rules.ignore(project, true) {
		return nil, nil
	}
	return rules, nil
}
