package jobsapi

import (
	"errors"
	"net"
	"net/url"
	"strings"
)

// ParseAddress checks a dashboard's address, and returns it in its usual form. Its errors do not
// repeat the text, which may hold a password.
func ParseAddress(text string) (string, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https":
		return "", errors.New("want the address of Ray's dashboard, such as http://head:8265, and not `auto`, ray://... or port 6379")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return "", errors.New("the address is stored with each run, so it takes no password or query; put a token in ~/.ray/auth_token")
	}
	return u.Scheme + "://" + strings.ToLower(u.Host) + strings.TrimRight(u.EscapedPath(), "/"), nil
}

// OnLoopback reports an address that leads to another place on every host.
func OnLoopback(address string) bool {
	u, err := url.Parse(address)
	if err != nil {
		return false
	}
	ip := net.ParseIP(u.Hostname())
	return u.Hostname() == "localhost" || ip.IsLoopback() || ip.IsUnspecified()
}
