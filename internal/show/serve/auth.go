package serve

import (
	"crypto/rand"
	"crypto/subtle"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/fedsub/fedsub/internal/show/report"
)

// gate admits the bearer of the token, and browsers that have signed in.
//
// A link ends up in terminals' logs and browsers' histories, so its code works once. Browsers send
// a cookie to every port of a host, so the cookie is not the token, and ends with the process.
type gate struct {
	token      Token
	host, code string
	codeUsed   atomic.Bool
	cookie     http.Cookie
}

func newGate(token Token, host, port string) *gate {
	return &gate{token: token, host: host, code: rand.Text(), cookie: http.Cookie{
		Name: "fedsub-" + port, Value: rand.Text(), Path: "/", HttpOnly: true, SameSite: http.SameSiteLaxMode,
	}}
}

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

func (g *gate) admits(r *http.Request) bool {
	// The service discovery of Prometheus 2.42 leaves out the word Bearer, unless it is given a type.
	words := strings.Fields(r.Header.Get("Authorization"))
	isBearer := len(words) == 2 && strings.EqualFold(words[0], "Bearer")
	if isBearer || len(words) == 1 {
		return same(words[len(words)-1], g.token.secret)
	}
	cookie, err := r.Cookie(g.cookie.Name)
	return err == nil && same(cookie.Value, g.cookie.Value)
}

func (g *gate) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if g.admits(r) {
			next.ServeHTTP(w, r)
		} else {
			g.refuse(w, r, "", r.URL.RequestURI())
		}
	})
}

func (g *gate) followLink(w http.ResponseWriter, r *http.Request) {
	if g.admits(r) || g.spendCode(r) {
		g.signIn(w, r)
	} else {
		g.refuse(w, r, "That link has been used, or is from another server.", "/")
	}
}

// spendCode reports whether a request is the first to bring the link's code, which is then used up.
func (g *gate) spendCode(r *http.Request) bool {
	if r.Method != http.MethodGet || !same(r.URL.Query().Get("code"), g.code) {
		return false
	}
	return !g.codeUsed.Swap(true)
}

func (g *gate) takeToken(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 4<<10)
	if same(strings.TrimSpace(r.PostFormValue("token")), g.token.secret) {
		g.signIn(w, r)
	} else {
		g.refuse(w, r, "That is not the token.", r.PostFormValue("next"))
	}
}

func (g *gate) signIn(w http.ResponseWriter, r *http.Request) {
	http.SetCookie(w, &g.cookie)
	http.Redirect(w, r, ownPage(r.PostFormValue("next")), http.StatusSeeOther)
}

// pageAddress matches the server's own pages, with a query or without.
var pageAddress = regexp.MustCompile(`^/((runs|compare)[\w./-]*)?(\?[!-~]*)?$`)

// ownPage returns the address if it is one of this server's, and else that of the list.
func ownPage(address string) string {
	if pageAddress.MatchString(address) {
		return address
	}
	return "/"
}

// refuse gives a browser the form, which leads on to the address next.
func (g *gate) refuse(w http.ResponseWriter, r *http.Request, problem, next string) {
	w.Header().Set("WWW-Authenticate", `Bearer realm="fedsub"`)
	if !wantsPage(r) {
		http.Error(w, "send the content of the token file as `Authorization: Bearer TOKEN`", http.StatusUnauthorized)
		return
	}
	w.Header().Set("Content-Type", htmlType)
	w.WriteHeader(http.StatusUnauthorized)
	form := report.Login{Problem: problem, TokenFile: g.token.file, Host: g.host, Next: ownPage(next)}
	_ = form.WritePage(w) // only a closed connection fails it
}
