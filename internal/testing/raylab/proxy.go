package raylab

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
)

// Fault is what a Proxy does to requests.
type Fault int32

// The faults.
const (
	None Fault = iota
	// Down answers every request with 503, and passes none on.
	Down
	// LoseAnswers passes requests for jobs on, and cuts the connection in place of Ray's answer.
	LoseAnswers
	// LoseRequests cuts the connection of a request for a job, and does not pass it on.
	LoseRequests
)

// Proxy is one test's own way to the shared cluster, which it may break.
type Proxy struct {
	Address string
	fault   atomic.Int32
}

// NewProxy starts a proxy that lasts until the test ends.
func NewProxy(t testing.TB) *Proxy {
	t.Helper()
	Need(t)
	target, err := url.Parse(Address)
	if err != nil {
		t.Fatal(err)
	}
	p, forward := &Proxy{}, httputil.NewSingleHostReverseProxy(target)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		submits := r.Method == http.MethodPost && r.URL.Path == "/api/jobs/"
		switch fault := Fault(p.fault.Load()); {
		case fault == Down:
			http.Error(w, "no healthy upstream", http.StatusServiceUnavailable)
		case fault == LoseAnswers && submits:
			forward.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		case fault == LoseRequests && submits:
			panic(http.ErrAbortHandler)
		default:
			forward.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	p.Address = server.URL
	return p
}

// Inject applies a fault until end is called.
func (p *Proxy) Inject(fault Fault) (end func()) {
	p.fault.Store(int32(fault))
	return func() { p.fault.Store(int32(None)) }
}
