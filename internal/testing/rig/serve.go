package rig

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// Server is a running `fedsub serve`.
type Server struct {
	// Link signs in one browser.
	URL, Link, Token, TokenFile string
	// Stderr is the path of a file.
	Stderr  string
	Process *os.Process
}

// Serve starts a server on a free port. It must end without an error when the test does.
func (r *Rig) Serve() *Server {
	r.T.Helper()
	folder := r.T.TempDir()
	stdout, err := os.Create(filepath.Join(folder, "stdout"))
	r.check(err)
	defer stdout.Close()
	stderr, err := os.Create(filepath.Join(folder, "stderr"))
	r.check(err)
	defer stderr.Close()
	cmd := r.Command("serve", "--port", "0")
	cmd.Stdout, cmd.Stderr = stdout, stderr
	r.check(cmd.Start())
	s := &Server{TokenFile: filepath.Join(r.Home, "serve.token"), Stderr: stderr.Name(), Process: cmd.Process}
	r.T.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGCONT) // a test may have stalled it
		_ = cmd.Process.Signal(os.Interrupt)
		if err := cmd.Wait(); err != nil {
			r.T.Errorf("serve ended with %v: %s", err, r.Read(s.Stderr))
		}
	})
	testenv.Await(r.T, "the link", func() bool { return strings.HasSuffix(r.Read(stdout.Name()), "\n") })
	s.Link, s.Token = strings.TrimSpace(r.Read(stdout.Name())), strings.TrimSpace(r.Read(s.TokenFile))
	s.URL, _, _ = strings.Cut(s.Link, "/login")
	return s
}
