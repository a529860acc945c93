package shell

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/shelltest"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func remoteUser(t *testing.T) *rig.Rig {
	box.Need(t)
	r := rig.Local(t)
	r.Configure(rig.Quick)
	return r
}

// host starts a machine with two GPUs that cannot see the user's files.
func host(t *testing.T, r *rig.Rig) *box.Box {
	return box.Start(t, box.Options{GPUs: 2, Hide: []string{r.Root}, Env: []string{"PATH=" + rig.Bin(t) + ":/usr/bin:/bin"}})
}

func list(r *rig.Rig, b *box.Box) {
	r.Configure(rig.Quick + fmt.Sprintf("ssh_options: [-F, %q]\nhosts: [{ssh: %s, slots: 2}]\n", b.Config, b.Alias))
}

func TestAShellOnAListedHost(t *testing.T) {
	r := remoteUser(t)
	b := host(t, r)
	list(r, b)
	id := shelltest.Start(r, map[string]any{"backend": "ssh", "count": 2, "resources": map[string]any{"gpus": 1}})
	w := shelltest.Worker{Rig: r, ID: id, Rank: 1}
	want := b.Alias + " " + r.Status(id).Workers[1].Attempts[0].GPUs[0] + "\n"
	rig.Equal(t, "the place", want, w.Shell(nil, "sh", "-c", "echo $(hostname) $CUDA_VISIBLE_DEVICES").Stdout)
	w.Check(t)

	s := shelltest.Worker{Rig: r, ID: id, Rank: 0}.OpenTerminal(t)
	s.Await(`\(main\.0\) `)
	b.CutConnections()
	s.Await("the connection to the worker has ended")
	rig.Equal(t, "the status once the connection is cut", 1, s.Wait())
}

func TestAShellOnAJoinedMachineFromAnotherLoginNode(t *testing.T) {
	r := remoteUser(t)
	env := (&exec.Cmd{Env: r.Env}).Environ()
	login := box.Start(t, box.Options{Env: slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, "HOME=") })})
	join := host(t, r).Command(fmt.Sprintf("exec fedsub join %s --ssh-option=-F%s", login.Alias, login.Config))
	rig.Must(t, join.Start())
	t.Cleanup(func() {
		_ = join.Process.Kill()
		_ = join.Wait()
	})
	id := shelltest.Start(r, map[string]any{"backend": "ssh"})
	shelltest.Worker{Rig: r, ID: id, Under: anotherHost(t)}.Check(t)
}

func TestAShellOnARental(t *testing.T) {
	r := remoteUser(t)
	server, err := vasttest.Start(vasttest.Config{Machines: true, Hide: []string{r.Root}})
	rig.Must(t, err)
	t.Cleanup(func() { _ = server.Close() })
	r.Env = append(r.Env, "VAST_URL="+server.URL, "VAST_API_KEY="+server.Key)
	id := shelltest.Start(r, map[string]any{"backend": "vast", "burst": map[string]any{"budget": 1, "setup": "export RENTED=yes"}})
	w := shelltest.Worker{Rig: r, ID: id}
	if seen := w.CheckSurroundings(t); !strings.Contains(seen, "\nRENTED=yes\n") || strings.Contains(seen, "API_KEY") {
		t.Errorf("the shell sees %s", seen)
	}
	w.Check(t)
	r.Wait(0, id)
}
