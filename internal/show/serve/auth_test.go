package serve

import "testing"

func TestSigningInLeadsOnlyToOwnPages(t *testing.T) {
	for address, want := range map[string]string{
		"/runs/a-1": "/runs/a-1", "/compare?run=a&run=b": "/compare?run=a&run=b", "/?sort=loss": "/?sort=loss",
		"": "/", "//other.example": "/", `/\other.example`: "/", "https://other.example/": "/", "/login?code=x": "/", "/runs/a\n": "/",
	} {
		if got := ownPage(address); got != want {
			t.Errorf("%q leads to %q, want %q", address, got, want)
		}
	}
}
