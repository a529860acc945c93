package box

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
)

// Host starts one of a user's own machines. It has the user's programs, and cannot see the user's files.
func Host(t testing.TB, r *rig.Rig, o Options) *Box {
	t.Helper()
	o.Hide, o.Env = []string{r.Root}, append(o.Env, "PATH="+rig.Bin(t)+":/usr/bin:/bin")
	return Start(t, o)
}

// Listed is the configuration of a user with these hosts.
func Listed(r *rig.Rig, slots int, boxes ...*Box) string {
	var sshConfig string
	var hosts []string
	for _, b := range boxes {
		sshConfig += r.Read(b.Config)
		hosts = append(hosts, fmt.Sprintf("{ssh: %s, slots: %d}", b.Alias, slots))
	}
	return fmt.Sprintf("ssh_options: [-F, %q]\nhosts: [%s]\n", r.Write("../ssh_config", sshConfig), strings.Join(hosts, ", "))
}

// Outside makes a folder that the test and every machine can see, for gates and tallies.
func Outside(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "outside-")
	rig.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
