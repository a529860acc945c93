// Package vasttest is a local stand-in for vast.ai, to test against and to rehearse with for free. It
// follows vast's published contract and its reported failures, bills what is rented, and can back each
// instance with a real SSH server that runs the real start script. It listens on loopback, and hands
// out loopback addresses, only.
package vasttest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/fedsub/fedsub/vast/vasttest/machine"
)

// Config describes a server. The zero value serves the API alone, without rate limits, and needs
// nothing but Go.
type Config struct {
	Port   int     // on 127.0.0.1; 0 picks a free one
	Key    string  // the account key; a random one by default
	Offers []Offer // by default eleven, from $0.30 an hour, most of them single RTX 4090s
	Credit float64 // US dollars; 1000 by default

	// Machines backs each instance with an SSH server. machine.Check says whether that can work here.
	Machines bool
	Dir      string   // where the machines' disks go; the system's temporary folder by default
	Hide     []string // paths that the machines cannot see
	// Env is the image's environment, which the start script sees and SSH sessions do not. PATH is
	// the server's own unless it is set here.
	Env []string

	// Folders are mounted in each machine as if its image had them, by their paths there.
	Folders map[string]string
	// MissingImages cannot be pulled. PrivateImages can only with their image_login. All others can.
	MissingImages []string
	PrivateImages map[string]string
	// ExpiredKey is the key of a two-factor session that is over.
	ExpiredKey string
	// Record keeps every request for Requests.
	Record bool

	Pace        float64          // scales vast's minimum gaps between calls: 1 is real, 0 is no limit
	Boot        time.Duration    // how long an instance is loading
	SearchQuota int              // rows a day; 20,000 by default
	ImageGB     float64          // billed as traffic to each instance that starts
	Now         func() time.Time // the clock of the meter and the quota; time.Now by default
	Log         io.Writer        // gets a line for each change of an instance
}

// A Server is a running stand-in. Its methods are safe for concurrent use, hooks included.
type Server struct {
	URL string // for vast.New, or VAST_URL
	Key string // for vast.New, or VAST_API_KEY

	config  Config
	http    *http.Server
	dir     string
	closing chan struct{}
	working sync.WaitGroup
	close   func() error

	mu            sync.Mutex
	rentals       []*rental // every one ever made, by id
	counts        map[Call]int
	lastCall      map[caller]time.Time
	faults        map[Call][]injected
	flaws         []Flaw // for the next instances
	before, after func(Request)
	accountKeys   []string
	searchDay     string
	searchedRows  int
	recorded      []string
}

// Start starts a server. Close it to kill its machines.
func Start(c Config) (*Server, error) {
	c.Credit, c.SearchQuota = cmp.Or(c.Credit, 1000), cmp.Or(c.SearchQuota, 20000)
	if c.Offers == nil {
		c.Offers = defaultOffers()
	}
	c.Offers = slices.Clone(c.Offers)
	for i := range c.Offers {
		c.Offers[i].complete(i)
	}
	if c.Now == nil {
		c.Now = time.Now
	}
	if c.Log == nil {
		c.Log = io.Discard
	}
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", c.Port))
	if err != nil {
		return nil, err
	}
	s := &Server{
		URL: "http://" + listener.Addr().String(), Key: cmp.Or(c.Key, "rehearsal-"+rand.Text()), config: c,
		closing: make(chan struct{}), counts: map[Call]int{}, lastCall: map[caller]time.Time{}, faults: map[Call][]injected{},
	}
	if c.Machines {
		s.dir, err = diskFolder(c.Dir)
		if err != nil {
			listener.Close()
			return nil, err
		}
	}
	s.http, s.close = &http.Server{Handler: s.routes(), ReadHeaderTimeout: time.Minute}, sync.OnceValue(s.shutDown)
	if c.Machines {
		s.working.Go(s.keepCounters)
	}
	// Close waits for this, which closes the listener even if it had not begun to serve.
	s.working.Go(func() { _ = s.http.Serve(listener) })
	return s, nil
}

func diskFolder(parent string) (string, error) {
	if err := machine.Check(); err != nil {
		return "", fmt.Errorf("a stand-in rental %w", err)
	}
	parent, err := filepath.Abs(cmp.Or(parent, os.TempDir()))
	if err == nil {
		err = os.MkdirAll(parent, 0o700)
	}
	if err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, "vasttest-")
}

// Close stops the server and kills its machines. Instances and Spent still say what it was left with.
func (s *Server) Close() error { return s.close() }

func (s *Server) shutDown() error {
	s.mu.Lock()
	close(s.closing)
	rentals := s.rentals
	s.mu.Unlock()
	err := s.http.Close()
	s.working.Wait()
	for _, r := range rentals {
		s.power(r)
	}
	return errors.Join(err, os.RemoveAll(s.dir))
}

func (s *Server) closed() bool {
	select {
	case <-s.closing:
		return true
	default:
		return false
	}
}

// Serve runs a server until ctx ends. It prints the shell lines that point a client at it, then each
// change of an instance, and at the end the bill and how many instances were left.
func Serve(ctx context.Context, c Config, out io.Writer) error {
	if c.Log == nil {
		c.Log = out
	}
	s, err := Start(c)
	if err != nil {
		return err
	}
	s.mu.Lock() // which orders all writes to the log
	_, err = fmt.Fprintf(out, "export VAST_URL=%s VAST_API_KEY=%s\n", s.URL, s.Key)
	s.mu.Unlock()
	if err == nil {
		<-ctx.Done()
	}
	err = errors.Join(err, s.Close())
	fmt.Fprintf(out, "# pretend bill: $%.4f; instances rented: %d, not destroyed: %d\n", s.Spent(), len(s.History()), len(s.Instances()))
	return err
}
