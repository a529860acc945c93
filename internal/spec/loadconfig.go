package spec

import (
	"cmp"
	"errors"
	"io/fs"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

const siteConfigPath = "/etc/fedsub/config.yaml"

// ConfigPath returns where the user's configuration is, whether it exists or not. It is empty if
// the environment names no home.
func ConfigPath(getenv func(string) string) string {
	home := getenv("HOME")
	if path := getenv("FEDSUB_CONFIG"); path != "" {
		cwd, _ := filepath.Abs(".") // without one, the path stays as it is
		resolved, _ := absolute(path, cwd, home)
		return cmp.Or(resolved, path)
	}
	// The XDG specification says to ignore a relative path.
	if base := getenv("XDG_CONFIG_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, "fedsub", "config.yaml")
	}
	if home == "" {
		return ""
	}
	return filepath.Join(home, ".config", "fedsub", "config.yaml")
}

// LoadConfig reads the user's configuration over the site's, key by key. Either file may be
// missing. Every error is an *Error.
func LoadConfig(getenv func(string) string) (Config, Defaults, error) {
	return loadConfig(getenv, siteConfigPath, ConfigPath(getenv))
}

func loadConfig(getenv func(string) string, paths ...string) (Config, Defaults, error) {
	var ps problems
	merged := newMap(position{source: &source{name: "configuration"}})
	for _, path := range distinct(paths) {
		src := &source{name: path, dir: filepath.Dir(path), config: true}
		data, err := readFile(path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
			continue
		} else if err != nil {
			ps.add(position{source: src}, "", "cannot read the configuration: %v", cause(err))
			continue
		}
		if tree := ps.parse(src, data); tree != nil {
			merged = overlay(merged, ps.check(tree, configShape, ""))
		}
	}
	config := configReader{getenv}.config(ps.cursor(merged, configShape))
	if err := ps.err(); err != nil {
		return Config{}, Defaults{}, err
	}
	return config, Defaults{merged.get("defaults")}, nil
}

type configReader struct {
	getenv func(string) string
}

func (r configReader) config(c cursor) Config {
	d := DefaultConfig()
	slurm, vast, notify := c.at("slurm"), c.at("vast"), c.at("notify")
	config := Config{
		Storage:          r.path(c.at("storage")),
		LockDir:          r.path(c.at("lock_dir")),
		HeartbeatTimeout: valueOr(c.at("heartbeat_timeout"), d.HeartbeatTimeout),
		StopGrace:        valueOr(c.at("stop_grace"), d.StopGrace),
		Slurm: SlurmConfig{
			PollInterval: valueOr(slurm.at("poll_interval"), d.Slurm.PollInterval),
			MaxJobs:      int(valueOr(slurm.at("max_jobs"), int64(d.Slurm.MaxJobs))),
			MaxGPUs:      int(valueOr(slurm.at("max_gpus"), int64(d.Slurm.MaxGPUs))),
		},
		Vast: VastConfig{
			PollInterval: valueOr(vast.at("poll_interval"), d.Vast.PollInterval),
			Lease:        valueOr(vast.at("lease"), d.Vast.Lease),
			DailyBudget:  valueOr(vast.at("daily_budget"), d.Vast.DailyBudget),
		},
		Ray: RayConfig{
			Address:      c.at("ray").at("address").text(),
			PollInterval: valueOr(c.at("ray").at("poll_interval"), d.Ray.PollInterval),
		},
		Hosts:       hosts(c.at("hosts")),
		SSHOptions:  r.sshOptions(c.at("ssh_options")),
		MetricsFile: r.path(c.at("metrics_file")),
		Notify:      Notify{Command: notify.at("command").command(), Webhook: notify.at("webhook").text()},
	}
	if argv := config.Notify.Command.Argv; len(argv) > 0 && strings.Contains(argv[0], "/") {
		argv[0] = r.path(notify.at("command").items()[0])
	}
	for _, platform := range c.at("binaries").names() {
		if path := r.path(c.at("binaries").at(platform)); path != "" {
			if config.Binaries == nil {
				config.Binaries = map[string]string{}
			}
			config.Binaries[platform] = path
		}
	}
	return config
}

var (
	homeVariable = regexp.MustCompile(`^\$(HOME\b|\{HOME\})`)
	userVariable = regexp.MustCompile(`\$(USER\b|\{USER\})`)
)

// path resolves a path against the file that gave it. Of variables it knows only the two that a
// tick under cron can work out too; any other would make the path depend on who reads it.
func (r configReader) path(c cursor) string {
	if c.text() == "" {
		return ""
	}
	home := r.getenv("HOME")
	path := homeVariable.ReplaceAllLiteralString(c.text(), "~")
	if userVariable.MatchString(path) {
		user := cmp.Or(r.getenv("USER"), r.getenv("LOGNAME"))
		if user == "" {
			c.fail("neither USER nor LOGNAME is set, so $USER has no meaning; write the whole path")
		}
		path = userVariable.ReplaceAllLiteralString(path, user)
	}
	if strings.HasPrefix(path, "$") || folderVariable.MatchString(path) {
		c.fail("only ~, $HOME and $USER are expanded, since cron has no other variables; write the whole path")
	}
	path, err := absolute(path, c.node.at.dir, home)
	if err != nil {
		c.fail("%v", err)
	}
	return path
}

// sshOptions resolves the files among ssh's arguments, since no shell is there to do it and ticks
// run in any folder.
func (r configReader) sshOptions(c cursor) []string {
	var options []string
	for _, item := range c.items() {
		option := item.text()
		flag, value, _ := strings.Cut(option, " ")
		followsFileFlag := len(options) > 0 && slices.Contains([]string{"-F", "-i"}, options[len(options)-1])
		isShortFlag := len(flag) == 2 && flag[0] == '-'
		if followsFileFlag && option != "none" {
			option = r.path(item)
		} else if isShortFlag && flag != "-o" && value != "" {
			item.fail("each argument is an item of its own; write [%s, %s]", flag, clip(value))
		}
		options = append(options, option)
	}
	return options
}

func hosts(c cursor) []Host {
	var list []Host
	taken := map[string]bool{}
	for _, item := range c.items() {
		ssh, name := item.at("ssh"), item.at("name")
		host := Host{
			Name:   cmp.Or(name.text(), hostPart(ssh.text())),
			SSH:    ssh.text(),
			Slots:  item.at("slots").int(),
			Env:    item.at("env").variables(),
			Shared: item.at("shared").bool(),
		}
		named := name
		if !name.given() {
			named = ssh
		}
		switch _, unsafe := hostName.read(host.Name); {
		case !ssh.given():
			ssh.fail(`missing; add the destination, such as "ssh: me@box1"`)
		case !strings.HasPrefix(host.SSH, "ssh://") && withPort.MatchString(host.SSH):
			ssh.fail("ssh takes a port only in a URI; write ssh://%s", clip(host.SSH))
		case unsafe != nil:
			named.fail(`%s cannot name a folder; add a name, such as "name: box1"`, quote(host.Name))
		case slices.Contains([]string{Auto, Slurm, Local, Vast, SSH, ToHosts}, host.Name):
			named.fail("%s is the name of a backend; give the host another name", host.Name)
		case taken[strings.ToLower(host.Name)]:
			named.fail("two hosts are named %s; give one another name, or raise its slots", host.Name)
		}
		taken[strings.ToLower(host.Name)] = true
		list = append(list, host)
	}
	return list
}

var withPort = regexp.MustCompile(`^[^:]*:\d+$`)

// hostPart returns the host of [user@]host or ssh://[user@]host[:port].
func hostPart(destination string) string {
	if u, err := url.Parse(destination); err == nil && u.Scheme == "ssh" {
		return u.Hostname()
	}
	return destination[strings.LastIndex(destination, "@")+1:]
}
