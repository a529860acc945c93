// Package box gives a test a plain SSH machine: a lab's GPU box, or a login node.
package box

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/vast/vasttest/machine"
)

// Options describe a box. The zero value sees every file outside /root and has no GPU.
type Options struct {
	Name   string   // its host name and ssh alias; by default box1, box2 and so on
	Hide   []string // paths that it cannot see, such as FEDSUB_HOME
	Env    []string // NAME=value, for its SSH sessions
	GPUs   int
	Bashrc string // run before every SSH command
}

// A Box is a running machine. Home, CutConnections, CutAfter, Throttle, Traffic, Stop, Restart, SetGPUs
// and the rest come from the Machine.
type Box struct {
	*machine.Machine
	Alias string
	// Config is an ssh configuration file, with a key and the known host: ssh -F Config Alias. The
	// files of several boxes can be joined into one.
	Config string
}

var boxes atomic.Int32

// Need ends the test unless boxes and stand-in rentals can run here.
func Need(t testing.TB) {
	t.Helper()
	testenv.Need(t, "ssh", "ssh-keygen")
	if err := machine.Check(); err != nil {
		testenv.Missing(t, err.Error())
	}
}

// Start starts a box that lasts until the test ends.
func Start(t testing.TB, o Options) *Box {
	t.Helper()
	Need(t)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("start a box: %v", err)
		}
	}
	dir := t.TempDir()
	key, knownHosts := filepath.Join(dir, "key"), filepath.Join(dir, "known_hosts")
	must(exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).Run())
	public, err := os.ReadFile(key + ".pub")
	must(err)

	b := &Box{Alias: cmp.Or(o.Name, fmt.Sprint("box", boxes.Add(1))), Config: filepath.Join(dir, "ssh_config")}
	config := machine.Config{Dir: dir, Hostname: b.Alias, Hide: o.Hide, Env: o.Env, Bashrc: o.Bashrc, AuthorizedKeys: []string{string(public)}}
	for range o.GPUs {
		config.GPUs = append(config.GPUs, machine.GPU{Name: "NVIDIA GeForce RTX 4090", MemoryMiB: 24564})
	}
	b.Machine, err = machine.Start(config)
	must(err)
	t.Cleanup(b.Close)

	hostKey, err := b.HostKey()
	must(err)
	must(os.WriteFile(knownHosts, []byte(b.Alias+" "+hostKey+"\n"), 0o600))
	must(os.WriteFile(b.Config, fmt.Appendf(nil, `Host %s
	HostName 127.0.0.1
	Port %d
	User root
	IdentityFile %q
	IdentitiesOnly yes
	UserKnownHostsFile %q
	HostKeyAlias %[1]s
	StrictHostKeyChecking yes
`, b.Alias, b.Port(machine.Direct), strings.ReplaceAll(key, "%", "%%"), strings.ReplaceAll(knownHosts, "%", "%%")), 0o600))
	return b
}

// Command returns the ssh that runs a shell command line on the box.
func (b *Box) Command(line string) *exec.Cmd {
	return exec.Command("ssh", "-F", b.Config, "-o", "BatchMode=yes", b.Alias, line)
}
