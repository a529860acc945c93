package vasttest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/fedsub/fedsub/vast/vasttest/machine"
)

const banner = "Welcome to vast.ai. If authentication fails, try again after a few seconds.\n"

// tmuxTrap is vast's hook. It looks for SSH, not for a terminal, so it swallows plain commands too.
const tmuxTrap = `if [ -n "$SSH_CONNECTION" ] && [ -z "$TMUX" ] && [ ! -e ~/.no_auto_tmux ]; then
	if command -v tmux >/dev/null; then
		tmux -S ~/.machine/tmux new-session -A -s ssh_tmux
	else
		echo 'open terminal failed: not a terminal' >&2
		false
	fi
	exit
fi
`

// load pulls the image, and then starts the instance.
func (s *Server) load(r *rental) {
	select {
	case <-time.After(s.config.Boot):
	case <-s.closing:
		return
	}
	s.mu.Lock()
	s.markLoaded(r)
	s.mu.Unlock()
	s.power(r)
}

func (s *Server) markLoaded(r *rental) {
	if r.exists() && !r.stopped && !r.loaded && r.flaw != BadImage {
		r.loaded = true
		r.billTraffic(s.config.ImageGB * r.offer.DownPrice)
	}
}

// power brings a rental's machine in line with its state. Call it without Server.mu.
func (s *Server) power(r *rental) {
	r.powering.Lock()
	defer r.powering.Unlock()
	s.mu.Lock()
	m, config, flaw, wasUp := r.Machine, s.machineConfig(r), r.flaw, r.up
	gone, run := !r.exists() || s.closed(), r.shouldRun()
	s.mu.Unlock()

	var err error
	switch {
	case !s.config.Machines || r.Foreign:
	case m == nil && run && !gone:
		m, err = machine.Start(config)
	case m == nil:
	case gone:
		m.Close()
		_ = os.RemoveAll(config.Dir) // Close reports what cannot be removed
	case !run:
		m.Stop()
	case !wasUp:
		err = m.Restart()
	}
	if gone {
		return
	}
	if m != nil && err == nil {
		m.Block(machine.Direct, flaw == DirectBlocked || flaw == SSHBlocked)
		m.Block(machine.Proxy, flaw == SSHBlocked)
		err = m.BreakDriver(flaw == BrokenGPU)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.settle()
	if r.Machine == nil && m != nil {
		for _, key := range r.sshKeys { // any that were attached while it started
			if flaw != KeyIgnored && err == nil && !slices.Contains(config.AuthorizedKeys, key) {
				err = m.Authorize(key)
			}
		}
	}
	r.Machine, r.up = m, run
	if err != nil {
		r.failure = err.Error()
		s.logf(r, "%v", err)
	} else if run && !wasUp {
		s.logf(r, "running")
	}
}

func (s *Server) machineConfig(r *rental) machine.Config {
	c := machine.Config{
		Dir: filepath.Join(s.dir, fmt.Sprint(r.ID)), Hostname: fmt.Sprint("rental-", r.ID),
		Hide: append(slices.Clone(s.config.Hide), s.dir), Banner: banner, Bashrc: tmuxTrap, OnStart: r.onstart,
		GPUs:       slices.Repeat([]machine.GPU{{Name: "NVIDIA " + r.offer.GPUName, MemoryMiB: r.offer.VRAMMB}}, r.offer.GPUs),
		OnStartEnv: append([]string{"PATH=" + os.Getenv("PATH")}, s.config.Env...),
		Folders:    s.config.Folders, Counters: true,
	}
	for name, value := range r.env {
		c.OnStartEnv = append(c.OnStartEnv, name+"="+value)
	}
	c.OnStartEnv = append(c.OnStartEnv, fmt.Sprint("CONTAINER_ID=", r.ID), fmt.Sprint("VAST_CONTAINERLABEL=C.", r.ID))
	if r.flaw != NoKey {
		c.OnStartEnv = append(c.OnStartEnv, "CONTAINER_API_KEY="+r.key)
	}
	if r.flaw != KeyIgnored {
		c.AuthorizedKeys = slices.Clone(r.sshKeys)
	}
	switch r.flaw {
	case BadKeyModes:
		c.OnStart = "touch ~/.ssh/authorized_keys; chmod 777 ~/.ssh ~/.ssh/authorized_keys\n" + c.OnStart
	case NoCurl:
		c.Hide = append(c.Hide, everyCopy("curl")...)
	case NoHTTPTools:
		c.Hide = append(c.Hide, everyCopy("curl", "wget", "python3")...)
	}
	return c
}

func everyCopy(programs ...string) (paths []string) {
	for _, dir := range append(filepath.SplitList(os.Getenv("PATH")), "/usr/local/bin", "/usr/bin", "/bin") {
		for _, program := range programs {
			if path, err := exec.LookPath(filepath.Join(dir, program)); err == nil {
				paths = append(paths, path)
			}
		}
	}
	return paths
}
