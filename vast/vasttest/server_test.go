package vasttest_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fedsub/fedsub/vast"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, config vasttest.Config) (*vasttest.Server, *vast.Client) {
	t.Helper()
	server, err := vasttest.Start(config)
	must(t, err)
	t.Cleanup(func() { must(t, server.Close()) })
	client := vast.New(server.URL, server.Key)
	client.Pace = 0
	return server, client
}

func send(t *testing.T, method, url, key, body string) (status int, answer map[string]any) {
	t.Helper()
	req, err := http.NewRequest(method, url, strings.NewReader(body))
	must(t, err)
	if key != "" {
		req.Header.Set("Authorization", "Bearer "+key)
	}
	resp, err := http.DefaultClient.Do(req)
	must(t, err)
	defer resp.Body.Close()
	must(t, json.NewDecoder(resp.Body).Decode(&answer))
	return resp.StatusCode, answer
}

var order = vast.Order{Label: "test", Image: "image", DiskGB: 40}

func TestAcceptsWhatTheOfficialCLISends(t *testing.T) {
	type request struct {
		Method, Target string
		Headers        map[string]string
		Body           json.RawMessage
	}
	var recorded struct {
		StartUp  []request `json:"sent_at_start_up_when_not_cached"`
		Commands []struct{ Requests []request }
	}
	data, err := os.ReadFile("testdata/recorded-requests.json")
	must(t, err)
	must(t, json.Unmarshal(data, &recorded))
	requests := recorded.StartUp
	for _, command := range recorded.Commands {
		requests = append(requests, command.Requests...)
	}
	if len(requests) < 20 {
		t.Fatalf("only %d recorded requests", len(requests))
	}
	for _, r := range requests {
		server, client := start(t, vasttest.Config{Key: "test-key"})
		for offer := range vast.OfferID(6) { // instances 9001 to 9006, leaving offer 7001
			_, err := client.Create(t.Context(), 7002+offer, vast.Order{Label: "fedsub-demo-1", Image: "image", Bid: 0.2})
			must(t, err)
		}
		status, answer := send(t, r.Method, server.URL+r.Target, strings.TrimPrefix(r.Headers["Authorization"], "Bearer "), string(r.Body))
		offers, searched := answer["offers"].([]any)
		if status != 200 || answer["success"] == false || searched && len(offers) == 0 {
			t.Errorf("%s %s: %d %v", r.Method, r.Target, status, answer)
		}
	}
}

func TestRefusesWhatVastRefuses(t *testing.T) {
	server, _ := start(t, vasttest.Config{})
	for _, c := range []struct {
		method, path, body string
		status             int
		code               string
	}{
		{"GET", "/api/v0/instances/", "", 410, "deprecated_endpoint"},
		{"GET", `/api/v1/instances/?select_filters={"dph_total":{"gt":1}}`, "", 400, "invalid_request"},
		{"GET", "/api/v1/instances/?after_token=x", "", 400, "invalid_request"},
		{"POST", "/api/v0/bundles/", `{"num_gpus":1}`, 400, "invalid_args"},
		{"PUT", "/api/v0/asks/7001/", `{"image":"i","env":"-e A=1"}`, 400, "invalid_args"},
		{"PUT", "/api/v0/asks/7001/", `{"image":"i","price":500}`, 400, "invalid_price"},
		{"DELETE", "/api/v0/instances/9001/", "", 404, "no_such_instance"},
	} {
		if status, answer := send(t, c.method, server.URL+c.path, server.Key, c.body); status != c.status || answer["error"] != c.code {
			t.Errorf("%s %s %s: %d %v", c.method, c.path, c.body, status, answer)
		}
	}
}

func TestAnInstanceKeyReachesOnlyItsInstance(t *testing.T) {
	server, _ := start(t, vasttest.Config{})
	_, created := send(t, "PUT", server.URL+"/api/v0/asks/7001/", server.Key, `{"image":"i"}`)
	other := vast.InstanceID(server.AddForeign("notebook"))
	own := vast.New(server.URL, created["instance_api_key"].(string))
	own.Pace = 0
	if _, err := own.List(t.Context()); !errors.Is(err, vast.ErrAuth) {
		t.Errorf("list: %v", err)
	}
	if err := own.Destroy(t.Context(), other); !errors.Is(err, vast.ErrAuth) {
		t.Errorf("destroy another: %v", err)
	}
	must(t, own.Destroy(t.Context(), 9001))
	if all := server.History(); !all[0].SelfDestroyed || !all[1].Destroyed.IsZero() {
		t.Errorf("%+v", all)
	}
}

type clock struct{ hours atomic.Int64 }

func (c *clock) now() time.Time { return time.Unix(1797379200+3600*c.hours.Load(), 0) }

func TestTheMeter(t *testing.T) {
	var c clock
	server, client := start(t, vasttest.Config{Now: c.now, Credit: 10, ImageGB: 5, Offers: []vasttest.Offer{{Price: 1, DiskPrice: 1.8, DownPrice: 0.01}, {}}})
	server.AddForeign("free")
	id, err := client.Create(t.Context(), 7001, order)
	must(t, err)
	want := 0.05
	pass := func(hours int64, rate float64) {
		t.Helper()
		c.hours.Add(hours)
		want += float64(hours) * rate
		if math.Abs(server.Spent()-want) > 1e-9 {
			t.Fatalf("spent %v, want %v", server.Spent(), want)
		}
	}
	for flaw, rate := range map[vasttest.Flaw]float64{"": 1.1, vasttest.Frozen: 1.1, vasttest.Outbid: 0.1, vasttest.Offline: 0} {
		server.Afflict(int64(id), flaw)
		pass(2, rate)
	}
	if credit, err := client.Credit(t.Context()); err != nil || math.Abs(credit-(10-want)) > 1e-9 {
		t.Errorf("credit %v, %v", credit, err)
	}
	server.Afflict(int64(id), "")
	pass(5, 1.1)
	pass(3, 0.1) // the credit has run out, so the instance is stopped
	if _, err := client.Create(t.Context(), 7002, order); !errors.Is(err, vast.ErrNoCredit) {
		t.Errorf("create without credit: %v", err)
	}
	must(t, client.Destroy(t.Context(), id))
	pass(100, 0)
}

func TestRateLimitsAndTheSearchQuota(t *testing.T) {
	_, hasty := start(t, vasttest.Config{Pace: 1000})
	_, err := hasty.Create(t.Context(), 7001, order)
	must(t, err)
	if _, err := hasty.Create(t.Context(), 7002, order); !errors.Is(err, vast.ErrRateLimited) {
		t.Errorf("a create at once after another: %v", err)
	}

	var c clock
	_, client := start(t, vasttest.Config{SearchQuota: 3, Now: c.now})
	for i, want := range []error{nil, nil, vast.ErrSearchQuota, nil} {
		if i == 3 {
			c.hours.Add(24)
		}
		if _, err := client.Search(t.Context(), vast.Query{Limit: 2}); !errors.Is(err, want) {
			t.Errorf("search %d: %v, want %v", i, err, want)
		}
	}
}

func TestHooksSurroundTheEffect(t *testing.T) {
	server, client := start(t, vasttest.Config{})
	ctx, giveUp := context.WithCancel(t.Context())
	seen, release := make(chan string, 2), make(chan struct{})
	server.Before(func(q vasttest.Request) {
		seen <- fmt.Sprint(q, len(server.Instances()))
		giveUp()
		<-release
	})
	server.After(func(q vasttest.Request) { seen <- fmt.Sprint(q, len(server.Instances())) })
	if _, err := client.Create(ctx, 7001, order); !errors.Is(err, vast.ErrUnclear) {
		t.Errorf("an abandoned create: %v", err)
	}
	close(release)
	if before, after := <-seen, <-seen; before != "{create 7001 test} 0" || after != "{create 7001 test} 1" {
		t.Errorf("hooks saw %q, then %q", before, after)
	}
}

func TestServeReportsWhatWasLeft(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	r, w := io.Pipe()
	go func() { w.CloseWithError(vasttest.Serve(ctx, vasttest.Config{Log: io.Discard}, w)) }()
	out := bufio.NewReader(r)
	var url, key string
	_, err := fmt.Fscanf(out, "export VAST_URL=%s VAST_API_KEY=%s\n", &url, &key)
	must(t, err)
	_, err = vast.New(url, key).Create(ctx, 7001, order)
	must(t, err)
	stop()
	if rest, err := io.ReadAll(out); err != nil || !bytes.Contains(rest, []byte("rented: 1, not destroyed: 1")) {
		t.Errorf("%s, %v", rest, err)
	}
}
