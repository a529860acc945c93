package app

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// chooser is the script that store.AnyArchitecture names.
const chooser = `#!/bin/sh
fedsub_program=${0%-any}-$(uname -m)
[ -e "$fedsub_program" ] || fedsub_program=${0%-any}
exec "$fedsub_program" "$@"
`

// otherBinaries returns the configuration's builds for nodes of another architecture than this machine's.
func (a *App) otherBinaries() map[string]string {
	paths := a.Config.LinuxBinaries()
	delete(paths, spec.Architecture(runtime.GOARCH))
	return paths
}

// installOtherArchitectures puts copies of `binaries` beside this build's own, where compute nodes can see them.
func (a *App) installOtherArchitectures(build string) error {
	if a.Slurm == nil {
		return nil
	}
	installed := false
	for architecture, source := range a.otherBinaries() {
		name, err := buildNameOf(source)
		if err != nil {
			a.Log.Debugf("%s nodes will be avoided: %v", architecture, err)
			continue
		}
		if err := a.installCopy(source, name, a.Home.Program(build, architecture)); err != nil {
			return fmt.Errorf("copy %s: %w", source, err)
		}
		installed = true
	}
	script := a.Home.Program(build, store.AnyArchitecture)
	if text, _ := os.ReadFile(script); !installed || string(text) == chooser {
		return nil
	}
	return a.replaceFile(script, strings.NewReader(chooser), 0o700)
}

// installCopy copies a program, whose bytes name stands for, unless a whole copy is there.
func (a *App) installCopy(source, name, target string) error {
	whole, err := programIsWhole(target, name)
	if err != nil || whole {
		return err
	}
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	return errors.Join(a.replaceFile(target, file, 0o700), file.Close())
}

// architectureOfCopy returns the architecture in the name of a run's copy, or "" for any other program.
func architectureOfCopy(r *store.Run, program string) string {
	architecture, isCopy := strings.CutPrefix(program, r.Home.Program(r.Build, "")+"-")
	if !isCopy {
		return ""
	}
	return architecture
}

// architectures returns the function for Controller.Architectures.
func (a *App) architectures() func(*store.Run) []string {
	var byBuild sync.Map
	return func(r *store.Run) []string {
		onlyTriedOut := r.Created.IsZero()
		own, known := byBuild.Load(r.Build)
		if !known {
			program := r.Home.Program(r.Build, "")
			if onlyTriedOut {
				program, _ = Executable()
			}
			own = architectureOfFile(program)
		}
		if own == "" {
			return nil
		}
		byBuild.Store(r.Build, own)
		all := []string{own.(string)}
		for architecture, path := range r.Config.LinuxBinaries() {
			if !onlyTriedOut {
				path = r.Home.Program(r.Build, architecture)
			}
			if !absent(path) {
				all = append(all, architecture)
			}
		}
		return all
	}
}

// architectureOfFile returns "" if it cannot tell. It knows only those of the releases.
func architectureOfFile(path string) string {
	file, err := elf.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	return map[elf.Machine]string{elf.EM_X86_64: "x86_64", elf.EM_AARCH64: "aarch64"}[file.Machine]
}
