package jobsapi

import (
	"os"
	"path/filepath"
	"strings"
)

// TokenVariable is the variable that may hold the token itself.
const TokenVariable = "RAY_AUTH_TOKEN"

// FindToken looks where Ray's own tools do. The result is empty if there is none to be read.
func FindToken(getenv func(string) string) string {
	if token := strings.TrimSpace(getenv(TokenVariable)); token != "" {
		return token
	}
	path := getenv("RAY_AUTH_TOKEN_PATH")
	if path == "" && getenv("HOME") != "" {
		path = filepath.Join(getenv("HOME"), ".ray", "auth_token")
	}
	data, _ := os.ReadFile(path) // a cluster that needs it says so
	return strings.TrimSpace(string(data))
}
