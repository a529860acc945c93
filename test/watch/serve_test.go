package watch_test

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestServeNeedsItsToken(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	s := startServer(t, r)
	if info, err := os.Stat(s.TokenFile); err != nil || info.Mode().Perm() != 0o600 || !strings.HasPrefix(s.URL, "http://127.0.0.1:") {
		t.Fatalf("it serves at %s with the token file %v, %v", s.URL, info, err)
	}
	_, code, _ := strings.Cut(s.Link, "code=")
	for _, path := range []string{"/", "/metrics", "/discovery", "/runs/x", "/runs/x/csv", "/other", "/login", "/login?code=wrong", "/?token=" + s.Token} {
		for _, header := range []string{"", "Bearer ", "wrong", "Bearer wrong", "Bearer " + code} {
			if response, _ := ask(t, "GET", s.URL+path, "", "Authorization", header); response.StatusCode != http.StatusUnauthorized {
				t.Errorf("%s with %q answered %s", path, header, response.Status)
			}
		}
	}
	if response, _ := ask(t, "POST", s.URL+"/login", "token=wrong", "Content-Type", "application/x-www-form-urlencoded"); len(response.Cookies()) > 0 {
		t.Error("a wrong token signed in")
	}
	contains(t, "the empty list", s.get("/", 200), "no runs yet")
	if got := s.get("/discovery", 200); got != "[]\n" {
		t.Errorf("discovery without runs is %q", got)
	}
	s.get("/runs/nothing", 404)
	s.get("/runs/..%2Fruns", 404)

	response, _ := ask(t, "GET", s.Link, "")
	cookie := response.Cookies()[0]
	if page, _ := ask(t, "GET", s.URL, "", "Cookie", cookie.Name+"="+cookie.Value); page.StatusCode != http.StatusOK || !cookie.HttpOnly {
		t.Errorf("the cookie %v gives %s", cookie, page.Status)
	}
	if again, _ := ask(t, "GET", s.Link, ""); again.StatusCode != http.StatusUnauthorized {
		t.Errorf("the link's second use gives %s", again.Status)
	}
	if post, _ := ask(t, "POST", s.URL, "", "Authorization", "Bearer "+s.Token); post.StatusCode != http.StatusMethodNotAllowed {
		t.Errorf("a POST gives %s", post.Status)
	}
	if shown := s.Link + cookie.Value + r.Read(s.Stderr); strings.Contains(shown, s.Token) {
		t.Errorf("the token shows in %s", shown)
	}
	if second := startServer(t, r); second.Token != s.Token {
		t.Error("the token does not last")
	}

	contains(t, "the error", r.Expect(1, "serve", "--port", s.URL[strings.LastIndex(s.URL, ":")+1:]).Stderr, "in use", "--port")
	open := r.Write("open.token", strings.Repeat("x", 30))
	rig.Must(t, os.Chmod(open, 0o644))
	contains(t, "the error", r.Expect(1, "serve", "--port", "0", "--token-file", open).Stderr, "chmod 600")
	rig.Must(t, os.WriteFile(r.Path("empty.token"), nil, 0o600))
	contains(t, "the error", r.Expect(1, "serve", "--port", "0", "--token-file", "empty.token").Stderr, "at least 16")
}

func TestServeChangesNothing(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	id := r.Submit("command: [echo, hello]")
	r.Wait(0, id)
	testenv.Await(t, "the run's processes to end", func() bool { return len(r.Processes()) == 0 })
	// Any tick would now have this run to clean up.
	run := r.Open(id)
	_, err := run.Change(func(s *record.State) error {
		s.Clean = false
		return nil
	})
	rig.Must(t, err)
	rig.Must(t, run.Home.Activate(id, 0))
	s := startServer(t, r)
	files := func() (all []string) {
		rig.Must(t, filepath.Walk(r.Home, func(path string, info fs.FileInfo, err error) error {
			if err == nil {
				all = append(all, fmt.Sprint(path, info.Size(), info.ModTime()))
			}
			return err
		}))
		return all
	}
	before := files()
	for _, path := range []string{"/", "/?all", "/metrics", "/runs/" + id, "/runs/" + id + "/html", "/runs/" + id + "/json", "/runs/" + id + "/trace"} {
		contains(t, path, s.get(path, 200), id)
	}
	s.get("/discovery", 200)
	s.get("/runs/"+id+"/pdf", 404)
	if diff := cmp.Diff(before, files()); diff != "" {
		t.Errorf("serving changed the home:\n%s", diff)
	}
}
