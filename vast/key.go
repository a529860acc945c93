package vast

import (
	"os"
	"path/filepath"
	"strings"
)

const sessionKeyFile = "vast_tfa_key"

// FindKey looks for the account key where vast's own CLI does: VAST_API_KEY, then vast_tfa_key and
// vast_api_key in $XDG_CONFIG_HOME/vastai, then ~/.vast_api_key. The source is the variable's name or
// the file's path. Both results are empty if there is no key.
func FindKey(getenv func(string) string) (key, source string) {
	if key := strings.TrimSpace(getenv("VAST_API_KEY")); key != "" {
		return key, "VAST_API_KEY"
	}
	return firstKey(keyFiles(getenv))
}

// FindPermanentKey returns the key for Client.FallBackTo. It is empty unless FindKey finds the key of
// a two-factor session, and there is another.
func FindPermanentKey(getenv func(string) string) string {
	if _, source := FindKey(getenv); filepath.Base(source) != sessionKeyFile {
		return ""
	}
	key, _ := firstKey(keyFiles(getenv)[1:])
	return key
}

// keyFiles has the session's file first.
func keyFiles(getenv func(string) string) []string {
	home, config := getenv("HOME"), getenv("XDG_CONFIG_HOME")
	if !filepath.IsAbs(config) {
		config = filepath.Join(home, ".config")
	}
	return []string{
		filepath.Join(config, "vastai", sessionKeyFile),
		filepath.Join(config, "vastai", "vast_api_key"),
		filepath.Join(home, ".vast_api_key"),
	}
}

func firstKey(paths []string) (key, source string) {
	for _, path := range paths {
		if !filepath.IsAbs(path) {
			continue // there is no HOME, and the working directory is no place to take a key from
		}
		data, _ := os.ReadFile(path)
		if key := strings.TrimSpace(string(data)); key != "" {
			return key, path
		}
	}
	return "", ""
}
