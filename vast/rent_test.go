package vast_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/vast"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func TestAnExpiredSessionStillDestroys(t *testing.T) {
	server, owner := start(t, vasttest.Config{ExpiredKey: "session"})
	id, err := owner.Create(t.Context(), 7001, order)
	must(t, err)
	client := vast.New(server.URL, "session")
	client.Pace = 0
	if err := client.Destroy(t.Context(), id); !errors.Is(err, vast.ErrSessionExpired) || !errors.Is(err, vast.ErrAuth) {
		t.Errorf("with no other key: %v", err)
	}
	client.FallBackTo(key)
	must(t, client.Destroy(t.Context(), id))
	if left := server.Instances(); len(left) > 0 {
		t.Errorf("left: %+v", left)
	}
}

func TestAKeyCanBeAttachedTwice(t *testing.T) {
	_, client := start(t, vasttest.Config{})
	id, err := client.Create(t.Context(), 7001, order)
	must(t, err)
	for range 2 {
		must(t, client.AttachKey(t.Context(), id, "ssh-ed25519 AAAA"))
	}
	if client.AttachKey(t.Context(), id+1, "ssh-ed25519 AAAA") == nil {
		t.Error("a key was attached to no instance")
	}
}

func TestARefusalDoesNotRepeatTheRegistrysPassword(t *testing.T) {
	private := order
	private.Login = vast.Login{Registry: "ghcr.io", User: "me", Password: "the-password"}
	for _, padding := range []int{0, 190, 290, 490} { // a long message is cut, perhaps within the password
		body := fmt.Sprintf(`{"error":"invalid_args","msg":"%s the-password is bad"}`, strings.Repeat("x", padding))
		_, err := answering(t, 400, body).Create(t.Context(), 7001, private)
		if shown := fmt.Sprintf("%v %+v", err, private); err == nil || strings.Contains(shown, "the-pa") {
			t.Errorf("shown: %s", shown)
		}
	}
}

func TestCharges(t *testing.T) {
	pages := map[string]string{
		"":     `{"results":[{"source":"instance-1","amount":0.5,"items":[{"type":"gpu","amount":0.25},{"type":"bwd","amount":0.25}]},{"source":"volume-1","amount":9}],"next_token":"next"}`,
		"next": `{"results":[{"source":"instance-1","amount":"1"},{"source":"instance-2","amount":null}],"next_token":null}`,
	}
	client := serving(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, pages[r.URL.Query().Get("after_token")]) })
	if charges, err := client.Charges(t.Context(), time.Now(), time.Now()); err != nil || fmt.Sprint(charges) != "map[1:{1.5 0.25}]" {
		t.Errorf("%v, %v", charges, err)
	}
	pages["next"] = "{}"
	if charges, err := client.Charges(t.Context(), time.Now(), time.Now()); err == nil {
		t.Errorf("a part passed for the whole: %v", charges)
	}
}

func TestALogIsAwaitedAndFetchedWithoutTheKey(t *testing.T) {
	looks := 0
	client := serving(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/log" {
			fmt.Fprintf(w, `{"success":true,"result_url":"http://%s/log"}`, r.Host)
			return
		}
		looks++
		if looks < 3 || r.Header.Get("Authorization") != "" {
			w.WriteHeader(http.StatusForbidden)
		}
		fmt.Fprint(w, "pulling\n\x1b[2Jfailed with "+key+"\n")
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	log, err := client.Logs(ctx, 1, vast.DaemonLog)
	if err != nil || !strings.HasPrefix(log, "pulling\n") || !strings.HasSuffix(log, "failed with [key]\n") || strings.Contains(log, "\x1b") {
		t.Errorf("%q, %v", log, err)
	}
}

func TestARehearsalFetchesNoLogFromAnotherServer(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("it was asked") }))
	defer other.Close()
	if _, err := answering(t, 200, `{"result_url":"`+other.URL+`"}`).Logs(t.Context(), 1, vast.DaemonLog); err == nil {
		t.Error("there was no error")
	}
}
