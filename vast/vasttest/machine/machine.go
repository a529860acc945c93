// Package machine runs a stand-in for a remote computer: a real OpenSSH server on loopback, in PID,
// mount and UTS namespaces of its own, with its own /root. It needs Linux, sshd and util-linux, and
// either root or unprivileged user namespaces.
//
// A machine shares the network and the rest of the filesystem with its creator. It keeps an honest
// program from depending on files that a real remote machine would lack; it is no sandbox.
package machine

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Config describes a machine.
type Config struct {
	Dir            string   // holds its disk; created if missing
	Hostname       string   // "machine" by default
	Hide           []string // folders that look empty and files that cannot be read or run; a missing folder is created
	AuthorizedKeys []string
	Env            []string // NAME=value, for SSH sessions
	Banner         string   // sent by sshd before each login
	Bashrc         string   // sshd has bash read it before every command
	GPUs           []GPU    // what the stand-in nvidia-smi reports
	OnStart        string   // shell text run at every start, beside sshd
	OnStartEnv     []string // NAME=value, for OnStart alone
	// Folders are mounted in the machine, by their paths there. The first part of each path must be one
	// that this computer lacks, such as /venv.
	Folders map[string]string
	// Counters replaces the counters of this computer's network interfaces with the machine's own. See UpdateCounters.
	Counters bool
}

// A Machine is started by Start and can be stopped and started again; its disk and ports stay.
type Machine struct {
	config Config
	ports  ports

	mu   sync.Mutex
	init *process

	counting sync.Mutex
}

// A process is the first of a machine's processes; when it ends, the kernel kills the others. It ends
// when its standard input does, so a machine cannot outlive its creator.
type process struct {
	cmd   *exec.Cmd
	leash io.Closer
	ended chan struct{}
}

// Check says why machines cannot run here, or returns nil.
func Check() error { return check() }

var check = sync.OnceValue(func() error {
	if runtime.GOOS != "linux" {
		return errors.New("needs Linux")
	}
	for _, program := range []string{"sshd", "ssh-keygen", "unshare", "mount", "bash"} {
		if locate(program) == "" {
			return fmt.Errorf("needs %s (in Debian: openssh-server, util-linux, mount and bash)", program)
		}
	}
	probe := append(append(namespaces(), dropRoot()...), "true")
	if out, err := exec.Command(locate("unshare"), probe...).CombinedOutput(); err != nil {
		return fmt.Errorf("needs namespaces, as root or through unprivileged user namespaces: %s", strings.TrimSpace(string(out)))
	}
	return nil
})

// locate also looks where sshd is, which is seldom on a user's PATH.
func locate(program string) string {
	for _, name := range []string{program, "/usr/sbin/" + program, "/usr/bin/" + program} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return ""
}

func namespaces() []string {
	args := []string{"--pid", "--fork", "--kill-child", "--mount", "--mount-proc", "--uts"}
	if os.Geteuid() != 0 {
		args = append(args, "--user", "--map-root-user")
	}
	return args
}

// dropRoot returns a command prefix that gives an unprivileged user their own id back. With only one
// id mapped, an sshd that believes it is root would fail to switch to its unprivileged account.
func dropRoot() []string {
	if os.Geteuid() == 0 {
		return nil
	}
	return []string{locate("unshare"), fmt.Sprint("--map-user=", os.Geteuid()), fmt.Sprint("--map-group=", os.Getegid())}
}

// Start makes a machine and returns once its sshd listens. OnStart may not have run yet.
func Start(c Config) (*Machine, error) {
	if err := Check(); err != nil {
		return nil, fmt.Errorf("a stand-in machine %w", err)
	}
	var err error
	c.Dir, err = filepath.Abs(c.Dir)
	if err != nil {
		return nil, err
	}
	c.Hostname = cmp.Or(c.Hostname, "machine")
	m := &Machine{config: c}
	err = m.format()
	if err == nil {
		err = m.ports.listen()
	}
	if err == nil {
		err = m.Restart()
	}
	if err != nil {
		m.Close()
		return nil, fmt.Errorf("start machine %s: %w", c.Hostname, err)
	}
	return m, nil
}

// Home returns the path of the machine's /root as seen from outside.
func (m *Machine) Home() string { return filepath.Join(m.config.Dir, "root") }

// Restart stops the machine if it is running, and starts it.
func (m *Machine) Restart() (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stop()
	for range 5 { // another process can take the port between its choice and sshd's bind
		err = m.boot()
		if err == nil || !strings.Contains(err.Error(), "Address already in use") {
			break
		}
	}
	return err
}

// Stop kills every process on the machine, as a power cut would.
func (m *Machine) Stop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stop()
}

// Close stops the machine for good and frees its ports. Its Dir is the caller's to remove.
func (m *Machine) Close() {
	m.Stop()
	m.ports.close()
}

func (m *Machine) stop() {
	if m.init == nil {
		return
	}
	m.ports.route("")
	m.init.leash.Close()
	select {
	case <-m.init.ended:
	case <-time.After(10 * time.Second): // something inside has suspended it
		_ = m.init.cmd.Process.Kill()
		<-m.init.ended
	}
	m.init = nil
}

func (m *Machine) boot() error {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	address := free.Addr().String()
	free.Close()
	hidden, err := m.hidden()
	if err != nil {
		return err
	}
	log, err := os.Create(m.system("log"))
	if err != nil {
		return err
	}
	defer log.Close()
	_ = os.Remove(m.system("sshd.pid"))

	args := append(namespaces(), "/bin/sh", m.system("init"), m.Home(), m.config.Hostname, locate("sshd"), address, strings.Join(dropRoot(), " "))
	cmd := exec.Command(locate("unshare"), append(args, hidden...)...)
	// Nothing of the creator's environment gets in, least of all an account key.
	cmd.Env = append([]string{"HOME=/root", "PATH=" + systemPath}, m.config.OnStartEnv...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Setsid: true}
	leash, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	m.init = &process{cmd, leash, make(chan struct{})}
	go func(p *process) {
		_ = cmd.Wait()
		close(p.ended)
	}(m.init)
	if !m.awaitSSHD() {
		m.stop()
		said, _ := os.ReadFile(m.system("log"))
		return fmt.Errorf("sshd did not start: %s", strings.TrimSpace(string(said)))
	}
	m.ports.route(address)
	return nil
}

// awaitSSHD waits for the pid file, which sshd writes once it listens.
func (m *Machine) awaitSSHD() bool {
	for limit := time.After(2 * time.Minute); ; {
		if _, err := os.Stat(m.system("sshd.pid")); err == nil {
			return true
		}
		select {
		case <-m.init.ended:
			return false
		case <-limit:
			return false
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func (m *Machine) hidden() (paths []string, err error) {
	for _, path := range m.config.Hide {
		path, err = filepath.Abs(path)
		if err != nil {
			return nil, err
		}
		if _, err := os.Stat(path); err != nil {
			if err := os.MkdirAll(path, 0o700); err != nil { // or it would show once it is made
				return nil, err
			}
		}
		path, err = filepath.EvalSymlinks(path)
		if err != nil {
			return nil, err
		}
		if !strings.HasPrefix(path+"/", "/root/") { // which the machine's own /root covers
			paths = append(paths, path)
		}
	}
	return paths, nil
}
