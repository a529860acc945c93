package store

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/internal/spec"
)

// Each life of a run has its own file of secrets, so that a slow clean-up cannot remove those of the next.
const secretsPrefix = "secrets."

func (r *Run) secretsFile(life int) string { return r.Path(secretsPrefix + strconv.Itoa(life)) }

// KeepSecrets stores the secrets of a life that has yet to begin, for their owner's eyes only.
func (r *Run) KeepSecrets(life int, secrets spec.Secrets) error {
	if len(secrets) == 0 {
		return nil
	}
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(secrets)) {
		entries = append(entries, name+"="+secrets[name])
	}
	// A resume that was killed may have left the file.
	if err := r.Home.FS.Remove(r.secretsFile(life)); err != nil {
		return err
	}
	return r.Home.FS.Create(r.secretsFile(life), []byte(strings.Join(entries, "\x00")), 0o600)
}

// Secrets returns those of one life.
func (r *Run) Secrets(life int) (spec.Secrets, error) {
	if len(r.Spec.SecretNames()) == 0 {
		return nil, nil
	}
	data, err := r.Home.FS.ReadFile(r.secretsFile(life))
	if err != nil {
		return nil, fmt.Errorf("read the run's secrets: %w", err)
	}
	secrets := parseSecrets(strings.Split(string(data), "\x00"), r.Spec.SecretNames())
	if len(secrets) < len(r.Spec.SecretNames()) {
		return nil, fmt.Errorf("%s is %w; cancel and resume the run, which reads its secrets anew", r.secretsFile(life), ErrDamaged)
	}
	return secrets, nil
}

// PresentSecrets returns those of the present life.
func (r *Run) PresentSecrets() (spec.Secrets, error) {
	if len(r.Spec.SecretNames()) == 0 {
		return nil, nil
	}
	state, err := r.State().Read()
	if err != nil {
		return nil, err
	}
	return r.Secrets(state.Value.Life)
}

func parseSecrets(env, names []string) spec.Secrets {
	secrets := spec.Secrets{}
	for _, entry := range env {
		if name, value, _ := strings.Cut(entry, "="); value != "" && slices.Contains(names, name) {
			secrets[name] = value
		}
	}
	return secrets
}

// freezeEnv stores the environment of submit, with the run's secrets apart from the rest.
func (r *Run) freezeEnv(env []string) error {
	secrets := parseSecrets(env, r.Spec.SecretNames())
	rest := slices.DeleteFunc(slices.Clone(env), secrets.Reveals)
	if err := r.Home.FS.Create(r.Path("env"), []byte(strings.Join(rest, "\x00")), 0o600); err != nil {
		return err
	}
	return r.KeepSecrets(0, secrets)
}

// RemoveSecrets removes those of every life up to the last.
func (r *Run) RemoveSecrets(lastLife int) error {
	names, err := r.Home.FS.List(r.Path())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, name := range names {
		digits, holdsSecrets := strings.CutPrefix(name, secretsPrefix)
		if life, _ := strconv.Atoi(digits); holdsSecrets && life <= lastLife {
			err = errors.Join(err, r.Home.FS.Remove(r.Path(name)))
		}
	}
	return err
}
