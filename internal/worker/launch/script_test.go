package launch

import (
	"reflect"
	"strings"
	"syscall"
	"testing"
)

func TestABurstIsRouted(t *testing.T) {
	type signals = []syscall.Signal
	const term, cont, usr1, hup = syscall.SIGTERM, syscall.SIGCONT, syscall.SIGUSR1, syscall.SIGHUP
	for name, c := range map[string]struct {
		burst burst
		want  routing
	}{
		"--signal=B:USR1":      {burst{toSupervisor: signals{cont, usr1}}, routing{toScript: signals{usr1}}},
		"--signal=B:TERM":      {burst{toSupervisor: signals{cont, term}}, routing{toScript: signals{term}}},
		"scancel -f -s USR1":   {burst{signals{usr1}, signals{usr1}}, routing{toGroup: signals{usr1}}},
		"scancel -f -s TERM":   {burst{signals{term}, signals{term}}, routing{toGroup: signals{term}}},
		"scancel":              {burst{signals{cont, term}, signals{cont, term}}, routing{jobEnding: true}},
		"scancel, reordered":   {burst{toAgent: signals{term, cont}}, routing{jobEnding: true}},
		"the end of a suspend": {burst{signals{cont}, signals{cont}}, routing{}},
		"two kinds at once":    {burst{signals{hup}, signals{usr1, hup, usr1}}, routing{toGroup: signals{hup}, toScript: signals{usr1}}},
	} {
		if got := c.burst.route(); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestAScriptGetsTheVariablesThatSlurmGave(t *testing.T) {
	own := "A=1 PWD=/by/bash SHLVL=0 HOME=/by/fedsub FEDSUB_KEPT_SHLVL=3 FEDSUB_KEPT__=/bin/x FEDSUB_RUN=r"
	const want = "A=1 SHLVL=3 _=/bin/x FEDSUB_RUN=r"
	if got := strings.Join(asSlurmGave(strings.Fields(own)), " "); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
