package executor

import (
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// addSecrets gives the command the run's secrets. The registry's is not among them.
func (p *Plan) addSecrets(r *store.Run, a *record.Attempt) {
	if len(r.Spec.Secrets) == 0 {
		return
	}
	secrets, err := r.Secrets(a.Life)
	if err != nil {
		p.Unstartable = err.Error()
		return
	}
	for _, name := range r.Spec.Secrets {
		p.Env = append(p.Env, name+"="+secrets[name])
		p.Forward = append(p.Forward, name)
	}
	p.Secrets = r.Spec.Secrets
}
