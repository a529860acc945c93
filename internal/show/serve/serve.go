// Package serve shows a home's runs over HTTP, to its owner alone. It changes nothing, and never ticks.
package serve

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/fedsub/fedsub/internal/show/metrics"
	"github.com/fedsub/fedsub/internal/show/report"
	"github.com/fedsub/fedsub/internal/store"
)

// Server listens on the loopback address.
type Server struct {
	home     *store.Home
	listener net.Listener
	gate     *gate
	// reading lets one journal at a time be read. A login node's memory is shared.
	reading chan struct{}
}

// Listen opens a port, or any free one for 0.
func Listen(home *store.Home, port int, token Token) (*Server, error) {
	listener, err := net.Listen("tcp4", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	if err != nil {
		return nil, err
	}
	s := &Server{home: home, listener: listener, reading: make(chan struct{}, 1)}
	s.gate = newGate(token, home.Self.Host, strconv.Itoa(s.Port()))
	return s, nil
}

// Port is the port that it got.
func (s *Server) Port() int { return s.listener.Addr().(*net.TCPAddr).Port }

// URL is its address, which holds no secret.
func (s *Server) URL() string { return "http://" + s.listener.Addr().String() }

// LoginURL signs in the first browser that opens it.
func (s *Server) LoginURL() string { return s.URL() + "/login?code=" + s.gate.code }

// Serve answers until the context ends.
func (s *Server) Serve(ctx context.Context) error {
	// Every user of the host can connect, so nobody may hold a connection for long unasked.
	server := &http.Server{Handler: s.routes(), ReadTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, WriteTimeout: 10 * time.Minute, MaxHeaderBytes: 64 << 10}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s *Server) routes() http.Handler {
	private := http.NewServeMux()
	private.Handle("GET /{$}", handler(s.index))
	private.Handle("GET /runs/{id}", handler(s.run))
	private.Handle("GET /runs/{id}/{format}", handler(s.run))
	private.Handle("GET /runs/{id}/logs/{worker}/{attempt}", handler(s.log))
	private.Handle("GET /compare", handler(s.compare))
	private.Handle("GET /compare/{format}", handler(s.compare))
	private.Handle("GET /", handler(noSuchPage))
	private.Handle("GET /discovery", handler(s.discovery))
	private.Handle("GET /metrics", promhttp.HandlerFor(metrics.Gatherer(s.home), promhttp.HandlerOpts{DisableCompression: true}))

	all := http.NewServeMux()
	all.HandleFunc("GET /login", s.gate.followLink)
	all.HandleFunc("POST /login", s.gate.takeToken)
	all.Handle("/", s.gate.guard(private))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", report.Policy()+"; frame-ancestors 'none'")
		header.Set("Cache-Control", "no-store")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("X-Content-Type-Options", "nosniff")
		all.ServeHTTP(w, r)
	})
}
