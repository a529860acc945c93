package codesnapshot

import (
	"os"
	"path/filepath"
)

// PrivatePaths lists what a copy of a project must not sweep up: the state, with the key to every
// rental and the environment of submit, and the places of the user's SSH and vast keys.
func PrivatePaths(state string) []string {
	paths := []string{state}
	if home := os.Getenv("HOME"); home != "" {
		paths = append(paths, filepath.Join(home, ".ssh"), filepath.Join(home, ".vast_api_key"), filepath.Join(home, ".config", "vastai"))
	}
	if config := os.Getenv("XDG_CONFIG_HOME"); config != "" {
		paths = append(paths, filepath.Join(config, "vastai"))
	}
	return paths
}
