package app

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/store"
)

// withRunSecrets puts back into the environment of submit any secret that cleaning it has taken out.
func withRunSecrets(env []string, r *store.Run) []string {
	for _, name := range r.Spec.SecretNames() {
		env = append(env, name+"="+os.Getenv(name))
	}
	return env
}

// checkSecrets says why a run cannot have its secrets from this environment.
func checkSecrets(r *store.Run) error {
	secrets, err := r.Spec.TakeSecrets(os.Getenv)
	for name, value := range secrets {
		if len(withoutSecrets([]string{name + "=" + value})) == 0 {
			return errors.New("the secret " + name + " holds the vast.ai key, which never leaves this machine")
		}
	}
	return err
}

// resumeWithSecrets calls resume once the secrets of the next life are stored. next is the run as it will be.
func resumeWithSecrets(r, next *store.Run, resume func() error) error {
	if len(next.Spec.SecretNames()) == 0 {
		return resume()
	}
	before, err := r.State().Read()
	if err != nil {
		return err
	}
	if !before.Value.Clean {
		return fmt.Errorf("run %s has yet to end and be cleaned up; try again when `fedsub wait` returns; %w", r.ID, control.ErrMisuse)
	}
	if err := checkSecrets(next); err != nil {
		return Refusal{err}
	}
	secrets, _ := next.Spec.TakeSecrets(os.Getenv)
	life := before.Value.Life + 1
	if err := r.KeepSecrets(life, secrets); err != nil {
		return err
	}
	err = resume()
	if err == nil {
		return nil
	}
	// A resume that reports an error may have begun the life all the same, and so may another.
	if after, readErr := r.State().Read(); readErr == nil && after.Value.Life < life {
		return errors.Join(err, r.RemoveSecrets(life))
	}
	return err
}

// awaitSecrets gives a host that is slow to see new files time to see a run's secrets. If they are
// still missing, each attempt says so.
func awaitSecrets(ctx context.Context, r *store.Run) {
	_ = Patiently(ctx, func() error {
		_, err := r.PresentSecrets()
		return err
	})
}
