package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/vast/vasttest/machine"
)

func thisBinary(goos, goarch string) (string, error) {
	if goos != runtime.GOOS || goarch != runtime.GOARCH {
		return "", fmt.Errorf("no binary for %s/%s", goos, goarch)
	}
	return os.Executable()
}

func boxTarget(b *box.Box, args ...string) Target {
	return Target{Destination: b.Alias, Options: []string{"-F", b.Config}, Binary: thisBinary, Args: append([]string{"far-end", "files"}, args...)}
}

func dial(t testing.TB, target Target) *Conn {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel() // which must not end the connection
	c, err := Dial(ctx, target)
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func TestDialInstallsOnceAndMendsTheBinary(t *testing.T) {
	t.Parallel()
	b := box.Start(t, box.Options{Bashrc: "echo Welcome; printf 'no newline'; echo warning >&2\n"})
	target := boxTarget(b, `it's "$(text)"`, "", "two\nlines")
	uploads := func() bool {
		before, _ := b.Traffic()
		c := dial(t, target)
		defer c.Close()
		var args []string
		must(t, c.Call(t.Context(), "args", nil, &args))
		if !slices.Equal(args, target.Args) {
			t.Errorf("the far end got %q", args)
		}
		after, _ := b.Traffic()
		return after-before > 1<<20
	}
	b.CutAfter(1 << 20)
	if _, err := Dial(t.Context(), target); err == nil {
		t.Fatal("dialled through a cut")
	}
	if !uploads() || uploads() {
		t.Error("want an upload at the first whole dial and none at the next")
	}
	installed, err := filepath.EvalSymlinks(filepath.Join(b.Home(), ".fedsub", "fedsub"))
	must(t, err)
	data, err := os.ReadFile(installed)
	must(t, errors.Join(err, os.Remove(installed)))
	data[len(data)/2]++
	must(t, os.WriteFile(installed, data, 0o700))
	if !uploads() {
		t.Error("a damaged binary was kept")
	}
}

func TestATransferSurvivesACutOfRealSSH(t *testing.T) {
	t.Parallel()
	b, data := box.Start(t, box.Options{}), noise(32<<20)
	local := write(t, filepath.Join(t.TempDir(), "model"), data)
	c := dial(t, boxTarget(b))
	b.CutAfter(24 << 20)
	if err := c.Push(t.Context(), local, "model", nil); !errors.Is(err, ErrClosed) {
		t.Fatalf("through a cut: %v", err)
	}
	before, _ := b.Traffic()
	must(t, dial(t, boxTarget(b)).Push(t.Context(), local, "model", nil))
	wantFile(t, filepath.Join(b.Home(), "files", "model"), data)
	if after, _ := b.Traffic(); after-before > 16<<20 {
		t.Errorf("resuming sent %d bytes", after-before)
	}
}

func TestDialSaysWhatWentWrong(t *testing.T) {
	t.Parallel()
	b := box.Start(t, box.Options{})
	script := write(t, filepath.Join(t.TempDir(), "old"), []byte("#!/bin/sh\nprintf '\\033[31mno such command\\n' >&2\n"))
	for want, spoil := range map[string]func(*Target){
		"bad ssh destination": func(t *Target) { t.Destination = "-V" },
		"Permission denied":   func(t *Target) { t.Options = append(t.Options, "-o", "PubkeyAuthentication=no") },
		"build one": func(t *Target) {
			t.Binary = func(string, string) (string, error) { return "", errors.New("build one") }
		},
		"there: [31mno such": func(t *Target) { t.Binary = func(string, string) (string, error) { return script, nil } },
	} {
		target := boxTarget(b)
		spoil(&target)
		if _, err := Dial(t.Context(), target); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %q, want %q", err, want)
		}
	}

	write(t, filepath.Join(b.Home(), ".bashrc"), []byte("touch stuck; cat >/dev/null\n"))
	ctx, giveUp := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { _, err := Dial(ctx, boxTarget(b)); result <- err }()
	testenv.Await(t, "the login to hang", func() bool { _, err := os.Stat(filepath.Join(b.Home(), "stuck")); return err == nil })
	giveUp()
	if !errors.Is(<-result, context.Canceled) {
		t.Error("an abandoned dial did not say so")
	}
}

func TestARentalsHostKeyIsPinnedToItsID(t *testing.T) {
	t.Parallel()
	rental, jump := box.Start(t, box.Options{}), box.Start(t, box.Options{})
	dir := filepath.Join(t.TempDir(), `100% "odd" name`)
	keys := make([]string, 3)
	var racers errgroup.Group
	for i := range keys {
		racers.Go(func() (err error) { keys[i], err = EnsureKey(filepath.Join(dir, "key")); return err })
	}
	must(t, racers.Wait())
	if len(slices.Compact(keys)) != 1 {
		t.Fatalf("racing callers got different keys: %q", keys)
	}
	must(t, rental.Authorize(keys[0]))
	config, err := os.ReadFile(jump.Config)
	must(t, err)
	write(t, jump.Config, append(config, "Host 127.0.0.1\n\tProxyJump "+jump.Alias+"\n"...))
	try := func(instance int64, route machine.Route) error {
		options := append([]string{"-F", jump.Config}, RentalOptions(filepath.Join(dir, "key"), filepath.Join(dir, "known"), instance)...)
		c, err := Dial(t.Context(), Target{Destination: "127.0.0.1", Port: rental.Port(route), Options: options, Binary: thisBinary, Args: []string{"far-end", "files"}})
		if err == nil {
			c.Close()
		}
		return err
	}
	must(t, try(1, machine.Direct))
	if through, _ := jump.Traffic(); through < 1<<20 {
		t.Error("the user's ProxyJump was not used")
	}
	must(t, errors.Join(rental.NewHostKey(), rental.Restart()))
	if err := try(1, machine.Proxy); !errors.Is(err, ErrHostKey) {
		t.Errorf("with another host key: %v", err)
	}
	must(t, try(2, machine.Direct)) // a new instance at the same address
}

func TestFingerprintAgreesWithCksum(t *testing.T) {
	testenv.Need(t, "cksum")
	for _, size := range []int{0, 1, 256, 70000} {
		cmd := exec.Command("cksum")
		cmd.Stdin = bytes.NewReader(noise(size))
		want, err := cmd.Output()
		must(t, err)
		if _, crc, n, err := fingerprint(bytes.NewReader(noise(size))); err != nil || fmt.Sprintln(crc, n) != string(want) {
			t.Errorf("got %d %d, want %s: %v", crc, n, want, err)
		}
	}
}

func TestPlatform(t *testing.T) {
	for uname, want := range map[string]string{
		"Linux x86_64": "linux/amd64", "Linux aarch64": "linux/arm64", "Darwin arm64": "darwin/arm64", "Linux ppc64le": "linux/ppc64le",
		"": "/", "Linux ../../secret": "/", "Linux \x1b[2J": "/",
	} {
		if goos, goarch, err := platform(uname); goos+"/"+goarch != want || (err != nil) != (want == "/") {
			t.Errorf("%q: %s/%s, %v", uname, goos, goarch, err)
		}
	}
}
