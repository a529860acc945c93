package transport

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// EnsureKey makes an ed25519 key at path unless there is one, and returns its public line. Processes
// that race all end up with the same key.
func EnsureKey(path string) (publicKey string, err error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := makeKey(path); err != nil {
			return "", fmt.Errorf("make an SSH key: %w", err)
		}
	}
	publicKey, err = keygen("-y", "-P", "", "-f", path)
	if err != nil {
		return "", fmt.Errorf("read the SSH key %s: %w", path, err)
	}
	return publicKey, nil
}

func makeKey(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(filepath.Dir(path), ".key-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	fresh := filepath.Join(dir, "key")
	if _, err := keygen("-q", "-t", "ed25519", "-N", "", "-C", "fedsub", "-f", fresh); err != nil {
		return err
	}
	f, err := os.Open(fresh)
	if err != nil {
		return err
	}
	if err := errors.Join(f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Link(fresh, path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func keygen(args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command("ssh-keygen", args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("ssh-keygen: %w: %s", err, printable(stderr.String()))
	}
	return strings.TrimSpace(string(out)), nil
}

// RentalOptions returns the Target options for a rental: root, with the key at keyPath and no other.
// vast publishes no host keys and reuses addresses, so the first key seen is pinned to the instance's
// id, for both of its endpoints, in the file knownHosts. That file's folder must exist. The options
// do not reach a ProxyJump host, which keeps the user's own keys.
func RentalOptions(keyPath, knownHosts string, instance int64) []string {
	return dashO(
		"User=root", "IdentityFile="+configPath(keyPath), "IdentitiesOnly=yes", "IdentityAgent=none", "PreferredAuthentications=publickey",
		"UserKnownHostsFile="+configPath(knownHosts), "GlobalKnownHostsFile=/dev/null", fmt.Sprintf("HostKeyAlias=vast-%d", instance),
		"StrictHostKeyChecking=accept-new", "CheckHostIP=no", "UpdateHostKeys=no", "HashKnownHosts=no",
		"ControlPath=none", // a shared connection to a reused address would bypass the pin
		"LogLevel=ERROR",   // hides the banner
	)
}

// configPath quotes a path for an ssh option that splits words and expands % tokens.
func configPath(path string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%").Replace(path) + `"`
}
