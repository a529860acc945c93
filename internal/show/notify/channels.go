package notify

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/sys/orphans"
)

// channel is one way to reach the user. Its errors continue a sentence that begins with its name.
type channel struct {
	name string
	send func(context.Context, message) error
}

func channels(n spec.Notify) (all []channel) {
	if n.Webhook != "" {
		all = append(all, channel{"webhook", func(ctx context.Context, m message) error { return post(ctx, n.Webhook, m) }})
	}
	if !n.Command.IsZero() {
		all = append(all, channel{"command", func(ctx context.Context, m message) error { return run(ctx, n.Command, m) }})
	}
	return all
}

func run(ctx context.Context, c spec.Command, m message) error {
	argv := c.Argv
	if len(argv) == 0 {
		argv = []string{"bash", "--norc", "-c", c.Shell}
		if !onPath("bash") {
			argv = []string{"/bin/sh", "-c", c.Shell}
		}
	}
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	if info, err := os.Stat(m.dir); err == nil && info.IsDir() {
		cmd.Dir = m.dir
	}
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = append(cmd.Environ(), m.env()...), bytes.NewReader(m.json()), os.Stderr, os.Stderr
	// A command that succeeds may leave children, as mail does. One that hangs takes them along.
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err := orphans.RunUnadopted(cmd); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("failed: %w", err)
	}
	return nil
}

func onPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

// post follows no redirect, which would turn into a GET that succeeds and delivers nothing.
func post(ctx context.Context, address string, m message) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(m.json()))
	if err != nil {
		return errors.New("has an address that is not a URL")
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "fedsub")
	request.Close = true
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if err != nil {
		return errors.New("cannot be reached: " + discreet(err))
	}
	_ = response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return nil
}

// discreet words a failure anew. The library's errors quote the address, any part of which may be
// its secret.
func discreet(err error) string {
	var errno syscall.Errno
	var lookup *net.DNSError
	var certificate *tls.CertificateVerificationError
	switch {
	case errors.As(err, &lookup):
		return "its host name was not found"
	case errors.As(err, &certificate):
		return "its certificate is not trusted"
	case errors.As(err, &errno):
		return errno.Error()
	}
	return "the connection failed"
}
