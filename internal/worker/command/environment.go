package command

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const defaultPath = "/usr/local/bin:/usr/bin:/bin"

// environment maps the names of variables to their values.
type environment map[string]string

func newEnvironment(entries []string) environment {
	env := make(environment, len(entries))
	for _, entry := range entries {
		if name, value, ok := strings.Cut(entry, "="); ok {
			env[name] = value
		}
	}
	return env
}

func (e environment) list() []string {
	entries := make([]string, 0, len(e))
	for name, value := range e {
		entries = append(entries, name+"="+value)
	}
	slices.Sort(entries)
	return entries
}

// find returns the absolute path of a program, as a shell in workdir would find it.
func (e environment) find(program, workdir string) (string, error) {
	workdir, err := filepath.Abs(workdir)
	if err != nil {
		return "", err
	}
	resolve := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return workdir + "/" + strings.TrimPrefix(path, "./") // Join would undo ".." after a link
	}
	if strings.Contains(program, "/") {
		path := resolve(program)
		_, err := stat(path)
		if lookupFailed(err) {
			return "", err
		}
		if err != nil {
			return "", fmt.Errorf("%s was not found", path)
		}
		if !executable(path) {
			return "", fmt.Errorf("%s is not an executable file; try chmod +x", path)
		}
		return path, nil
	}
	search, ok := e["PATH"]
	if !ok {
		search = defaultPath
	}
	// As in a shell, a folder that cannot be read does not keep the later ones from being searched.
	var failedLookup error
	for _, dir := range filepath.SplitList(search) {
		path := resolve(filepath.Join(dir, program))
		_, err := stat(path)
		if lookupFailed(err) {
			failedLookup = err
		} else if err == nil && executable(path) {
			return path, nil
		}
	}
	switch {
	case failedLookup != nil:
		// This is not wrapped, so that a mistyped name is not retried for as long as one folder of PATH is stale.
		return "", fmt.Errorf("%q was not found in the part of PATH that can be read: %s", program, failedLookup.Error())
	case executable(resolve(program)):
		return "", fmt.Errorf("%q was not found on PATH; write ./%s for the one in workdir", program, program)
	case strings.Contains(program, " "):
		return "", fmt.Errorf("%q was not found on PATH; in a list, each argument is an item of its own", program)
	}
	return "", fmt.Errorf("%q was not found on PATH; give its full path, or load it in setup", program)
}

// stat is replaced by tests, which cannot make a real filesystem fail.
var stat = os.Stat

// lookupFailed reports that the filesystem gave no answer, so that the file may well exist.
func lookupFailed(err error) bool {
	return errors.Is(err, syscall.ESTALE) || errors.Is(err, syscall.EIO)
}

func executable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && unix.Access(path, unix.X_OK) == nil
}
