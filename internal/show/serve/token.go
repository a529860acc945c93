package serve

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

const shortestToken = 16

// Token is the server's secret, with the absolute path of the file that holds it.
type Token struct{ secret, file string }

// ReadToken returns the token in a private file, and first makes one if there is no such file. It
// lasts, so that Prometheus goes on scraping after a restart.
func ReadToken(path string) (Token, error) {
	secret, err := readSecret(path)
	if err != nil {
		return Token{}, err
	}
	path, err = filepath.Abs(path)
	return Token{secret, path}, err
}

func readSecret(path string) (string, error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		if err := store.Publish(sys.Real(), path, []byte(rand.Text()+"\n")); err != nil && !errors.Is(err, fs.ErrExist) {
			return "", fmt.Errorf("make the token file %s: %w", path, err)
		}
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", fmt.Errorf("read the token: %w", err)
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return "", fmt.Errorf("read the token: %w", err)
	}
	owner, ownerKnown := info.Sys().(*syscall.Stat_t)
	foreign := ownerKnown && int(owner.Uid) != os.Geteuid()
	if foreign || !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a file of your own; name another with --token-file", path)
	} else if info.Mode().Perm()&0o077 != 0 {
		return "", fmt.Errorf("other users have access to the token in %s; remove the file to get a new one, or `chmod 600` it", path)
	}
	data, err := io.ReadAll(io.LimitReader(f, 1024))
	if err != nil {
		return "", fmt.Errorf("read the token: %w", err)
	}
	token := strings.TrimSpace(string(data))
	if len(token) < shortestToken || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%s must hold one word of at least %d characters; remove the file to get a new token", path, shortestToken)
	}
	return token, nil
}
