package vast

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// A LogSource is one of the two logs that vast keeps of an instance.
type LogSource int

const (
	ContainerLog LogSource = iota // what the container has printed
	DaemonLog                     // what the host says of pulling and starting it
)

// Logs returns the last hundred lines of a log, as text that cannot drive a terminal. vast takes up to
// 20 seconds to fetch them from the host, and never answers for one that is offline, so give ctx a deadline.
func (c *Client) Logs(ctx context.Context, id InstanceID, source LogSource) (string, error) {
	body := map[string]string{"tail": "100"}
	if source == DaemonLog {
		body["daemon_logs"] = "true"
	}
	var answer struct {
		Address text `json:"result_url"`
	}
	if err := c.call(ctx, c.logs, http.MethodPut, fmt.Sprintf("/api/v0/instances/request_logs/%d/", id), body, &answer); err != nil {
		return "", err
	}
	if !c.mayFetch(string(answer.Address)) {
		return "", c.logs.garbled("no usable address of the log")
	}
	for {
		if log, ready := c.fetchLog(ctx, string(answer.Address)); ready {
			return log, nil
		}
		select {
		case <-ctx.Done():
			return "", &Error{op: c.logs.name, Message: "the host did not send its log in time", cause: ctx.Err()}
		case <-time.After(max(c.paced(time.Second), 10*time.Millisecond)):
		}
	}
}

// mayFetch keeps a local server from sending the client to any other host, and the real one from sending it to this one.
func (c *Client) mayFetch(address string) bool {
	api, apiErr := url.Parse(c.url)
	file, fileErr := url.Parse(address)
	if apiErr != nil || fileErr != nil {
		return false
	}
	if isLoopback(api) {
		return file.Host == api.Host
	}
	return file.Scheme == "https" && !isLoopback(file)
}

// fetchLog sends no key, since the file is on another host than the API.
func (c *Client) fetchLog(ctx context.Context, address string) (log string, ready bool) {
	const maxBytes = 256 << 10
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return "", false
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return "", false
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxBytes))
	if err != nil || resp.StatusCode != http.StatusOK {
		return "", false
	}
	var lines strings.Builder
	for line := range strings.Lines(string(data)) {
		lines.WriteString(c.redact(line) + "\n")
	}
	return lines.String(), true
}
