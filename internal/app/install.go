package app

import (
	"bytes"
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

	"github.com/fedsub/fedsub/internal/store"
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
	path, err := Executable()
	if err != nil {
		return "", err
	}
	return buildNameOf(path)
})

func buildNameOf(path string) (string, error) {
	program, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer program.Close()
	hash := xxh3.New()
	_, err = io.Copy(hash, program)
	return fmt.Sprintf("%016x", hash.Sum64()), err
}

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

// Install copies this program and fedsub.py into the home, unless whole copies are there, and
// returns the copy's name. A run keeps its copy, so replacing fedsub never disturbs one.
func (a *App) Install() (string, error) {
	build, err := BuildName()
	if err != nil {
		return "", err
	}
	// The new time tells gc that a run is about to use it. A missing folder is made below.
	_ = a.Home.FS.Freshen(a.Home.Path("bin", build))
	if err := a.installAs(build); err != nil {
		return build, err
	}
	return build, a.installOtherArchitectures(build)
}

// installAs writes each file of this build's copy that is missing or damaged. A file is replaced
// by a rename, so processes that are running from it, or installing beside this one, are unharmed.
func (a *App) installAs(build string) error {
	dir := a.Home.Path("bin", build)
	if err := a.installModule(filepath.Join(dir, modulePath)); err != nil {
		return err
	}
	program := filepath.Join(dir, "fedsub")
	whole, err := programIsWhole(program, build)
	if err != nil || whole {
		return err
	}
	self, err := openSelf()
	if err != nil {
		return err
	}
	defer self.Close()
	return a.replaceFile(program, self, 0o700)
}

// modulePath is where fedsub.py is in a copy's folder.
const modulePath = "python/fedsub.py"

func (a *App) installModule(path string) error {
	text, err := a.Home.FS.ReadFile(path)
	if err != nil && !isDamage(err) {
		return err
	}
	if bytes.Equal(text, templates.Python()) {
		return nil
	}
	return a.replaceFile(path, bytes.NewReader(templates.Python()), 0o600)
}

// programIsWhole reports whether a file can be run and has the bytes that a build's name stands for.
func programIsWhole(path, build string) (bool, error) {
	found, err := buildNameOf(path)
	if isDamage(err) {
		return false, nil
	}
	return found == build && isProgram(path), err
}

// copyIsThere is the quick look at a copy's folder, which reads neither file.
func copyIsThere(dir string) bool {
	return isProgram(filepath.Join(dir, "fedsub")) && exists(filepath.Join(dir, modulePath))
}

func isProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() > 0 && info.Mode()&0o100 != 0
}

// isDamage tells an error in reading a copy that a new copy cures from a failure of the filesystem.
func isDamage(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
}

func (a *App) replaceFile(path string, content io.Reader, perm fs.FileMode) error {
	files, bin := a.Home.FS, a.Home.Path("bin")
	// A home that has been deleted is not brought back, so the folders above bin are not made.
	if err := files.Mkdir(bin, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := store.MkdirAll(files, filepath.Dir(path)); err != nil {
		return err
	}
	staged := filepath.Join(bin, "."+a.Home.Nonce()+".tmp")
	defer func() { _ = files.Remove(staged) }()
	target, err := os.OpenFile(staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, content)
	if err := errors.Join(err, target.Sync(), target.Close()); err != nil {
		return err
	}
	if err := files.Rename(staged, path); err != nil {
		return err
	}
	return errors.Join(files.SyncDir(filepath.Dir(path)), files.SyncDir(bin))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
