// Package vast is a client for the vast.ai GPU market: it finds and ranks offers, and creates, lists
// and destroys instances. It follows vast's published contract and the behaviour of vast's own CLI;
// it has not been run against the live service. Package vasttest is a local server to try it on.
package vast

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-retryablehttp"
)

// DefaultURL is the address of the real service. A Client uses it only if it is passed to New.
const DefaultURL = "https://console.vast.ai"

const (
	requestTimeout = 30 * time.Second
	maxRetries     = 3
	maxRetryAfter  = 15 * time.Second // a longer wait is the caller's to schedule
	maxAnswerBytes = 16 << 20
)

// A Client calls the API with one key. It is safe for concurrent use.
type Client struct {
	// Pace multiplies every wait: the gaps between calls and the pauses before retries. New sets it
	// to 1, which the real service needs. Lower it, before the first call, for a local server.
	Pace float64

	url  string
	key  func() string // a func, so that no formatting verb can print it
	http *http.Client
	// permanentKey, if set, takes the place of key once sessionExpired.
	permanentKey   func() string
	sessionExpired *atomic.Bool

	search, create, list, show, destroy, account, attach, logs, charges *endpoint
}

// New returns a client for the API at url.
func New(url, key string) *Client {
	// No connection is reused: one that had gone stale would make a create's outcome unclear.
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	return &Client{
		Pace: 1,
		url:  strings.TrimRight(url, "/"),
		key:  func() string { return key },
		http: &http.Client{
			Transport: transport,
			Timeout:   requestTimeout,
			// Following a redirect would repeat a create, perhaps to another host.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		sessionExpired: new(atomic.Bool),

		// vast limits each endpoint by a minimum gap between one caller's requests.
		search:  newEndpoint("search offers", 6*time.Second),
		create:  newEndpoint("create instance", 4500*time.Millisecond),
		list:    newEndpoint("list instances", time.Second),
		show:    newEndpoint("show instance", 2*time.Second),
		destroy: newEndpoint("destroy instance", 3*time.Second),
		account: newEndpoint("read account", time.Second),
		attach:  newEndpoint("attach key", time.Second),
		logs:    newEndpoint("request logs", time.Second),
		charges: newEndpoint("read charges", time.Second),
	}
}

// FallBackTo gives the client the key to go on with once vast says that the key given to New, that of
// a two-factor session, has expired. Call it before the first call. An empty key changes nothing.
func (c *Client) FallBackTo(permanentKey string) {
	if permanentKey != "" {
		c.permanentKey = func() string { return permanentKey }
	}
}

func (c *Client) presentKey() string {
	if c.sessionExpired.Load() {
		return c.permanentKey()
	}
	return c.key()
}

// String names the server, never the key.
func (c *Client) String() string {
	if u, err := url.Parse(c.url); err == nil {
		return "vast at " + u.Host
	}
	return "vast"
}

// Credit returns the account's spendable US dollars.
func (c *Client) Credit(ctx context.Context) (float64, error) {
	var user struct{ Credit, Balance number }
	if err := c.call(ctx, c.account, http.MethodGet, "/api/v0/users/current/", nil, &user); err != nil {
		return 0, err
	}
	if !user.Credit.known && !user.Balance.known {
		return 0, c.account.garbled("no credit")
	}
	// The balance can be 0 beside a positive credit, and is negative in debt.
	if user.Credit.known {
		return user.Credit.value + min(user.Balance.value, 0), nil
	}
	return user.Balance.value, nil
}

// An endpoint spaces out one kind of call. Each has its own turn, so a search that is being
// throttled never delays a destroy.
type endpoint struct {
	name string
	gap  time.Duration
	turn chan time.Time // holds the end of the previous call, while no call is under way
}

func newEndpoint(name string, gap time.Duration) *endpoint {
	e := &endpoint{name: name, gap: gap, turn: make(chan time.Time, 1)}
	e.turn <- time.Time{}
	return e
}

func (e *endpoint) await(ctx context.Context, gap time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case last := <-e.turn:
		select {
		case <-time.After(time.Until(last.Add(gap))):
			return nil
		case <-ctx.Done():
			e.turn <- last
			return ctx.Err()
		}
	}
}

func (c *Client) paced(d time.Duration) time.Duration { return time.Duration(float64(d) * c.Pace) }

// call makes one API call and decodes a successful answer into out. Every error is an *Error,
// and lacks the passwords that are in the request.
func (c *Client) call(ctx context.Context, e *endpoint, method, path string, in, out any, passwords ...string) error {
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	mayFallBack := c.permanentKey != nil && !c.sessionExpired.Load()
	body, err := c.exchange(ctx, e, method, path, in)
	if mayFallBack && errors.Is(err, ErrSessionExpired) && errors.Is(err, ErrRejected) {
		c.sessionExpired.Store(true)
		body, err = c.exchange(ctx, e, method, path, in)
	}
	if err != nil {
		var refusal *Error
		if !errors.As(err, &refusal) {
			refusal = &Error{Message: err.Error(), cause: err, unclear: connected.Load()}
		}
		for _, password := range passwords {
			refusal.Message = strings.ReplaceAll(refusal.Message, password, "[password]")
		}
		refusal.op, refusal.Code, refusal.Message = e.name, c.redact(refusal.Code), c.redact(refusal.Message)
		return refusal
	}
	if json.Unmarshal(body, out) != nil {
		return e.garbled("an unexpected form")
	}
	return nil
}

func (c *Client) exchange(ctx context.Context, e *endpoint, method, path string, in any) ([]byte, error) {
	req, err := c.request(ctx, method, path, in)
	if err != nil {
		return nil, err
	}
	if err := e.await(ctx, c.paced(e.gap)); err != nil {
		return nil, err
	}
	defer func() { e.turn <- time.Now() }()

	var (
		body    []byte
		failure error
		asked   time.Duration // the pause that the server asked for
	)
	retrier := &retryablehttp.Client{
		HTTPClient:   c.http,
		RetryMax:     maxRetries,
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
		CheckRetry: func(ctx context.Context, resp *http.Response, err error) (bool, error) {
			body, failure = readAnswer(resp, err)
			again := failure != nil
			var refusal *Error
			asked = 0
			if errors.As(failure, &refusal) {
				again, asked = refusal.passing(), refusal.RetryAfter
			}
			// A create has no idempotency key: repeating one can rent twice.
			return again && e != c.create && asked <= maxRetryAfter && ctx.Err() == nil, nil
		},
		Backoff: func(_, _ time.Duration, attempt int, _ *http.Response) time.Duration {
			return c.paced(max(e.gap, asked, time.Second<<attempt))
		},
	}
	resp, err := retrier.Do(req)
	if resp != nil {
		resp.Body.Close()
	}
	if failure != nil {
		return nil, failure
	}
	return body, err
}

func (c *Client) request(ctx context.Context, method, path string, in any) (*retryablehttp.Request, error) {
	if err := checkURL(c.url); err != nil {
		return nil, err
	}
	var body any
	if in != nil {
		encoded, err := json.Marshal(in)
		if err != nil {
			return nil, err
		}
		body = bytes.NewReader(encoded)
	}
	req, err := retryablehttp.NewRequestWithContext(ctx, method, c.url+path, body)
	if err != nil {
		return nil, err
	}
	if in != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	if key := c.presentKey(); key != "" { // a search works without one
		req.Header.Set("Authorization", "Bearer "+key)
	}
	return req, nil
}

func checkURL(address string) error {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.User != nil || u.RawQuery != "" || (u.Scheme != "https" && u.Scheme != "http") {
		return fmt.Errorf("the API's address must look like %s; check VAST_URL", DefaultURL)
	}
	if u.Scheme == "http" && !isLoopback(u) {
		return errors.New("http:// would send the key in the clear; use https:// in VAST_URL")
	}
	return nil
}

func isLoopback(u *url.URL) bool {
	ip, _ := netip.ParseAddr(u.Hostname())
	return ip.IsLoopback() || u.Hostname() == "localhost"
}

func readAnswer(resp *http.Response, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswerBytes))
	if err != nil {
		return nil, err
	}
	if refusal := classify(resp.StatusCode, resp.Header, body); refusal != nil {
		return nil, refusal
	}
	return body, nil
}

// redact makes a server's text safe to show, even if it echoes the key.
func (c *Client) redact(s string) string {
	if c.key() != "" {
		s = strings.ReplaceAll(s, c.key(), "[key]")
	}
	if c.permanentKey != nil {
		s = strings.ReplaceAll(s, c.permanentKey(), "[key]")
	}
	return printable(s)
}
