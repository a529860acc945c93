package app

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/fedsub/fedsub/templates"
)

// Executable is a path at which this very program can be read, even if it has since been replaced.
func Executable() (string, error) {
	if runtime.GOOS == "linux" {
		return fmt.Sprintf("/proc/%d/exe", os.Getpid()), nil
	}
	return os.Executable()
}

func openSelf() (*os.File, error) {
	path, err := Executable()
	if err != nil {
		return nil, err
	}
	return os.Open(path)
}

// BuildName stands for this program's bytes.
var BuildName = sync.OnceValues(func() (string, error) {
	self, err := openSelf()
	if err != nil {
		return "", err
	}
	defer self.Close()
	hash := xxh3.New()
	_, err = io.Copy(hash, self)
	return fmt.Sprintf("%016x", hash.Sum64()), err
})

// Static reports whether this program can run without the libraries of this machine.
func Static() bool {
	path, _ := Executable()
	file, err := elf.Open(path)
	if err != nil {
		return true // it is no Linux program, and remote machines get another build
	}
	defer file.Close()
	return !slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}

// Install copies this program and fedsub.py into the home, and returns the copy's name. A run keeps
// its copy, so replacing fedsub never disturbs one.
func (a *App) Install() (string, error) {
	build, err := BuildName()
	if err != nil {
		return "", err
	}
	dir := a.Home.Path("bin", build)
	// The new time tells gc that a run is about to use it.
	if now := a.Home.Clock.Now(); os.Chtimes(dir, now, now) == nil {
		return build, nil
	}
	staged := a.Home.Path("bin", "."+a.Home.Nonce()+".tmp")
	defer func() { _ = os.RemoveAll(staged) }()
	if err := os.MkdirAll(filepath.Join(staged, "python"), 0o700); err != nil {
		return "", err
	}
	if err := a.Home.FS.Create(filepath.Join(staged, "python", "fedsub.py"), templates.Python(), 0o600); err != nil {
		return "", err
	}
	self, err := openSelf()
	if err != nil {
		return "", err
	}
	defer self.Close()
	target, err := os.OpenFile(filepath.Join(staged, "fedsub"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o700)
	if err != nil {
		return "", err
	}
	_, err = io.Copy(target, self)
	err = errors.Join(err, target.Sync(), target.Close(), a.Home.FS.SyncDir(staged))
	if err != nil {
		return "", err
	}
	if err := a.Home.FS.Rename(staged, dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return build, a.Home.FS.SyncDir(a.Home.Path("bin"))
}
