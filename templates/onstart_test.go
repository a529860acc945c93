package templates_test

import (
	"strings"
	"testing"
	"time"

	"mvdan.cc/sh/v3/syntax"

	"github.com/fedsub/fedsub/templates"
)

// The script itself runs in the tests of vast/vasttest, on machines of its own.

var soundStart = templates.Start{PublicKey: "ssh-ed25519 " + strings.Repeat("A", 68) + " it's $(mine)\n", Lease: time.Hour, URL: "https://console.vast.ai/"}

func TestOnStartIsShortPOSIX(t *testing.T) {
	script, err := templates.OnStart(soundStart)
	if err != nil || len(script) >= 4096 || strings.Contains(script, "mine") {
		t.Fatalf("%v: %d bytes: %s", err, len(script), script)
	}
	_, watchdog, _ := strings.Cut(script, "<<'END'\n")
	watchdog, _, found := strings.Cut(watchdog, "\nEND\n")
	if !found {
		t.Fatal("no watchdog in the script")
	}
	for _, source := range []string{script, watchdog} {
		if _, err := syntax.NewParser(syntax.Variant(syntax.LangPOSIX)).Parse(strings.NewReader(source), "onstart"); err != nil {
			t.Error(err)
		}
	}
}

func TestOnStartRefusesBadInput(t *testing.T) {
	for name, spoil := range map[string]func(*templates.Start){
		"no key":         func(s *templates.Start) { s.PublicKey = "" },
		"private key":    func(s *templates.Start) { s.PublicKey = "-----BEGIN OPENSSH PRIVATE KEY-----" },
		"quote in key":   func(s *templates.Start) { s.PublicKey = "ssh-ed25519 A'A" },
		"huge key":       func(s *templates.Start) { s.PublicKey = "ssh-rsa " + strings.Repeat("A", 2800) },
		"no address":     func(s *templates.Start) { s.URL = "" },
		"quoted address": func(s *templates.Start) { s.URL = "https://a/'b" },
		"no lease":       func(s *templates.Start) { s.Lease = 0 },
	} {
		start := soundStart
		spoil(&start)
		if _, err := templates.OnStart(start); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}
