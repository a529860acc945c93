package machine

import (
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

var (
	//go:embed init.sh
	initScript string
	//go:embed nvidia-smi.sh
	nvidiaSMI string
)

// bin is the folder inside a machine that holds nvidia-smi. It leads every PATH there.
const bin = "/root/.machine/bin"

const systemPath = bin + ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// OpenSSH's default key exchange costs a fifth of a second of CPU for each login, and its default
// cipher as much again for each copy of fedsub that is sent.
const sshdConfig = `HostKey /root/.machine/host_key
PidFile /root/.machine/sshd.pid
Banner /root/.machine/banner
PermitRootLogin prohibit-password
PasswordAuthentication no
KbdInteractiveAuthentication no
UsePAM no
MaxStartups 100
KexAlgorithms curve25519-sha256
Ciphers aes128-gcm@openssh.com
Subsystem sftp internal-sftp
`

// A GPU is a card that the stand-in nvidia-smi reports.
type GPU struct {
	Name      string
	MemoryMiB int
	Busy      bool // someone else's process holds it
}

// system returns the outside path of one of the machine's own files.
func (m *Machine) system(name string) string { return filepath.Join(m.Home(), ".machine", name) }

func (m *Machine) format() error {
	for _, dir := range []string{m.system("bin"), filepath.Join(m.Home(), ".ssh")} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	m.config.OnStartEnv = withBin(m.config.OnStartEnv)
	setEnv := "SetEnv"
	for _, variable := range append(withBin(m.config.Env), "PATH="+systemPath) { // sshd keeps a name's first value
		if strings.ContainsAny(variable, "\r\n") {
			return errors.New("sshd cannot set a variable that holds a line break")
		}
		setEnv += ` "` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(variable) + `"`
	}
	accounts, err := os.ReadFile("/etc/passwd")
	if err != nil {
		return err
	}
	passwd := fmt.Sprintf("root:*:%d:%d:root:/root:%s\n", os.Geteuid(), os.Getegid(), locate("bash"))
	for line := range strings.Lines(string(accounts)) {
		if !strings.HasPrefix(line, "root:") {
			passwd += line
		}
	}
	for name, content := range map[string]string{
		"init": initScript, "onstart": m.config.OnStart, "passwd": passwd, "banner": m.config.Banner,
		"shadow":      "root:*:::::::\n", // the host's may lock root, and sshd then refuses keys too
		"sshd_config": sshdConfig + setEnv + "\n", "bin/nvidia-smi": nvidiaSMI, "../.bashrc": m.config.Bashrc,
	} {
		if err := os.WriteFile(m.system(name), []byte(content), 0o700); err != nil {
			return err
		}
	}
	for _, key := range m.config.AuthorizedKeys {
		if err := m.Authorize(key); err != nil {
			return err
		}
	}
	return errors.Join(m.SetGPUs(m.config.GPUs), m.NewHostKey(), m.listFolders(), m.makeCounters())
}

// listFolders writes for the init script a line with each folder's path in the machine, and one with its path here.
func (m *Machine) listFolders() error {
	var lines string
	for target, source := range m.config.Folders {
		lines += target + "\n" + source + "\n"
	}
	return m.replace("folders", lines)
}

// SetKeys replaces the keys that may log in as root.
func (m *Machine) SetKeys(publicKeys []string) error {
	return m.replace("../.ssh/authorized_keys", strings.Join(publicKeys, "\n")+"\n")
}

func withBin(env []string) []string {
	env = slices.Clone(env)
	for i, variable := range env {
		if path, ok := strings.CutPrefix(variable, "PATH="); ok {
			env[i] = "PATH=" + bin + ":" + path
		}
	}
	return env
}

// Authorize lets a public key log in as root.
func (m *Machine) Authorize(publicKey string) error {
	f, err := os.OpenFile(filepath.Join(m.Home(), ".ssh", "authorized_keys"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(f, strings.TrimSpace(publicKey))
	return errors.Join(err, f.Close())
}

// NewHostKey gives the machine another identity, from its next start.
func (m *Machine) NewHostKey() error {
	_ = os.Remove(m.system("host_key"))
	if out, err := exec.Command(locate("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", m.system("host_key")).CombinedOutput(); err != nil {
		return fmt.Errorf("ssh-keygen: %w: %s", err, out)
	}
	return nil
}

// HostKey returns the machine's public host key, as known_hosts spells it.
func (m *Machine) HostKey() (string, error) {
	key, err := os.ReadFile(m.system("host_key.pub"))
	return strings.TrimSpace(string(key)), err
}

// SetGPUs changes the cards that nvidia-smi reports.
func (m *Machine) SetGPUs(gpus []GPU) error {
	var cards, apps string
	for i, gpu := range gpus {
		id := sha256.Sum256(fmt.Append(nil, m.config.Dir, i))
		uuid, used := fmt.Sprintf("GPU-%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:16]), 1
		percent := 0
		if gpu.Busy {
			used, percent = gpu.MemoryMiB/2, 100
			apps += fmt.Sprintf("%s, %d\n", uuid, 4000000+i) // a pid that nothing inside has
		}
		cards += fmt.Sprintf("%d, %s, %s, %d, %d, %d\n", i, uuid, gpu.Name, gpu.MemoryMiB, used, percent)
	}
	return errors.Join(m.replace("apps", apps), m.replace("gpus", cards))
}

// BreakDriver makes nvidia-smi fail as it does without a driver, or mends it.
func (m *Machine) BreakDriver(broken bool) error {
	if broken {
		return m.replace("broken", "")
	}
	return os.RemoveAll(m.system("broken"))
}

func (m *Machine) replace(name, content string) error {
	if err := os.WriteFile(m.system(name+".new"), []byte(content), 0o600); err != nil {
		return err
	}
	return os.Rename(m.system(name+".new"), m.system(name))
}
