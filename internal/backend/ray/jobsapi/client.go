// Package jobsapi is a client of the HTTP API on a Ray cluster's dashboard. It knows nothing of runs.
package jobsapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
	"unicode"
)

// Client talks to one cluster. It never repeats a request.
type Client struct {
	// Address is the dashboard's, as ParseAddress returns it.
	Address string
	// Token is a secret. It is empty for a cluster that asks for none.
	Token string
}

// ErrNotSent means that no connection was made, so the request surely had no effect.
var ErrNotSent = errors.New("no connection")

// StatusError is an answer other than 200.
type StatusError struct {
	Code int
	// Text is the gist of the answer's body.
	Text string
}

func (e *StatusError) Error() string {
	if e.Unauthorized() {
		return fmt.Sprintf("Ray wants a valid token (HTTP %d); put it in ~/.ray/auth_token or %s", e.Code, TokenVariable)
	}
	return fmt.Sprintf("Ray answered HTTP %d: %s", e.Code, e.Text)
}

// Unauthorized reports that the token was missing or wrong.
func (e *StatusError) Unauthorized() bool {
	return e.Code == http.StatusUnauthorized || e.Code == http.StatusForbidden
}

const (
	requestTimeout = time.Minute
	// maxAnswerBytes is generous, because Ray lists every job that the cluster has ever had.
	maxAnswerBytes = 512 << 20
	maxErrorBytes  = 1 << 20
)

var httpClient = &http.Client{
	Timeout: requestTimeout,
	// A request on a kept connection that has died would look as if it might have arrived.
	Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true},
	// A redirect would turn a POST into a GET, or take the token elsewhere.
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// call sends body, unless it is nil, and decodes the answer.
func (c Client) call(ctx context.Context, method, path string, body, answer any) error {
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	request, err := c.newRequest(ctx, method, path, body)
	if err != nil {
		return fmt.Errorf("%w to %s: %w", ErrNotSent, c.Address, err)
	}
	response, err := httpClient.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err // without the whole URL
	}
	switch {
	case err != nil && !connected.Load():
		return fmt.Errorf("%w to %s: %w", ErrNotSent, c.Address, err)
	case err != nil:
		return fmt.Errorf("no answer from %s: %w", c.Address, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // the code says enough
		return &StatusError{Code: response.StatusCode, Text: c.gist(string(text))}
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes)).Decode(answer); err != nil {
		return fmt.Errorf("%s does not answer as Ray's dashboard does: %w", c.Address, err)
	}
	return nil
}

func (c Client) newRequest(ctx context.Context, method, path string, body any) (*http.Request, error) {
	var data []byte
	if body != nil {
		var err error
		data, err = json.Marshal(body)
		if err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.Address+path, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	return request, nil
}

// gist makes Ray's text fit for a message: one short line, with no control characters and no token.
// The line is the last with more than a full stop, since that is where a traceback or a log says what went wrong.
func (c Client) gist(text string) string {
	const maxRunes = 200
	if c.Token != "" {
		text = strings.ReplaceAll(text, c.Token, "TOKEN")
	}
	last := ""
	for line := range strings.Lines(text) {
		if strings.Trim(line, ". \t\r\n") != "" {
			last = line
		}
	}
	words := strings.FieldsFunc(last, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	runes := []rune(strings.Join(words, " "))
	return string(runes[:min(len(runes), maxRunes)])
}

// Version returns the cluster's version of Ray, such as "2.52.1".
func (c Client) Version(ctx context.Context) (string, error) {
	var answer struct {
		Version string `json:"ray_version"`
	}
	if err := c.call(ctx, http.MethodGet, "/api/version", nil, &answer); err != nil {
		return "", err
	}
	if answer.Version == "" {
		return "", fmt.Errorf("%s does not answer as Ray's dashboard does: it names no version", c.Address)
	}
	return c.gist(answer.Version), nil
}
