package vast_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fedsub/fedsub/vast"
	"github.com/fedsub/fedsub/vast/vasttest"
)

const key = "the-account-key"

var order = vast.Order{Label: "test", Image: "image", DiskGB: 40}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sample(t *testing.T, name string) []byte {
	data, err := os.ReadFile(filepath.Join("testdata", name+".json"))
	must(t, err)
	return data
}

func unpaced(url string) *vast.Client {
	client := vast.New(url, key)
	client.Pace = 0
	return client
}

func serving(t *testing.T, handler http.HandlerFunc) *vast.Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return unpaced(server.URL)
}

func answering(t *testing.T, status int, body string) *vast.Client {
	return serving(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	})
}

func start(t *testing.T, config vasttest.Config) (*vasttest.Server, *vast.Client) {
	config.Key = key
	server, err := vasttest.Start(config)
	must(t, err)
	t.Cleanup(func() { server.Close() })
	return server, unpaced(server.URL)
}

var classes = map[string]error{
	"rejected": vast.ErrRejected, "unclear": vast.ErrUnclear, "gone": vast.ErrOfferGone, "credit": vast.ErrNoCredit,
	"auth": vast.ErrAuth, "rate": vast.ErrRateLimited, "quota": vast.ErrSearchQuota,
}

// wantClasses checks that err is of the named classes and of no other.
func wantClasses(t *testing.T, what any, err error, want string) {
	t.Helper()
	for name, class := range classes {
		if errors.Is(err, class) != strings.Contains(want, name) {
			t.Errorf("%v: %v: is %s: %v", what, err, name, errors.Is(err, class))
		}
	}
}

func TestSampleErrors(t *testing.T) {
	want := map[string]string{
		"bad-key-404": "rejected auth", "bad-key-401": "rejected auth", "v0-list-retired": "rejected", "too-long": "rejected",
		"offer-gone-400": "rejected gone", "offer-gone-410": "rejected gone", "no-credit": "rejected credit",
		"refused-but-created": "unclear", "destroy-gone": "", "destroy-gone-spec": "", "start-queued": "unclear",
		"bad-list-filter": "rejected", "rate-limit-live": "rejected rate", "rate-limit-detail": "rejected rate",
		"rate-limit-text": "rejected rate", "search-quota": "rejected quota", "gateway": "unclear",
	}
	var cases []struct {
		Name, On string
		Status   int
		Body     json.RawMessage
	}
	must(t, json.Unmarshal(sample(t, "errors"), &cases))
	if len(cases) != len(want) {
		t.Fatalf("%d samples, %d expectations", len(cases), len(want))
	}
	for _, c := range cases {
		client := answering(t, c.Status, strings.Trim(string(c.Body), `"`))
		var err error
		switch {
		case strings.Contains(c.On, "asks"):
			_, err = client.Create(t.Context(), 7001, order)
		case strings.Contains(c.On, "bundles"):
			_, err = client.Search(t.Context(), vast.Query{})
		case strings.HasPrefix(c.On, "GET"):
			_, err = client.List(t.Context())
		default:
			err = client.Destroy(t.Context(), 9001)
		}
		wantClasses(t, c.Name, err, want[c.Name])
	}
}

func TestCreateIsSentOnceAndNeverDeniesAnInstance(t *testing.T) {
	for fault, want := range map[vasttest.Fault]string{
		vasttest.BadKey: "rejected auth", vasttest.BadKey401: "rejected auth", vasttest.BadKey403: "rejected auth", vasttest.TwoFactor: "rejected auth",
		vasttest.RateLimit: "rejected rate", vasttest.RateLimitDetail: "rejected rate", vasttest.RateLimitText: "rejected rate",
		vasttest.OfferGone: "rejected gone", vasttest.OfferGone404: "rejected gone", vasttest.OfferGone410: "rejected gone", vasttest.GPUConflict: "rejected gone",
		vasttest.NoCredit: "rejected credit", vasttest.SpendLimit: "rejected credit", vasttest.BadArgs: "rejected",
		vasttest.Gateway: "unclear", vasttest.Unavailable: "unclear", vasttest.Drop: "unclear", vasttest.Hang: "unclear", vasttest.Refusal: "unclear",
		vasttest.GatewayAfter: "unclear made", vasttest.GarbledAfter: "unclear made", vasttest.DropAfter: "unclear made", vasttest.HangAfter: "unclear made",
		vasttest.RefusedButCreated: "unclear made named", vasttest.NeverAppears: "named", "": "made named",
	} {
		server, client := start(t, vasttest.Config{})
		server.Inject(vasttest.Create, fault, 1)
		ctx, giveUp := context.WithCancel(t.Context())
		if fault == vasttest.Hang || fault == vasttest.HangAfter {
			server.After(func(vasttest.Request) { giveUp() })
		}
		id, err := client.Create(ctx, 7001, order)
		giveUp()
		wantClasses(t, fault, err, want)
		made := len(server.Instances()) == 1
		if server.Count(vasttest.Create) != 1 || made != strings.Contains(want, "made") || (id != 0) != strings.Contains(want, "named") {
			t.Errorf("%s: %d requests, made %v, id %d", fault, server.Count(vasttest.Create), made, id)
		}
	}
}

func TestACreateThatWasNeverSentIsRejected(t *testing.T) {
	server, client := start(t, vasttest.Config{})
	for _, bad := range []vast.Order{{Image: "i"}, {Label: "l"}, {Label: "l", Image: "i", Bid: 200}, {Label: "l", Image: "i", OnStart: strings.Repeat("#", 4097)}} {
		_, err := client.Create(t.Context(), 7001, bad)
		wantClasses(t, bad.Label, err, "rejected")
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := client.Create(cancelled, 7001, order)
	wantClasses(t, "cancelled", err, "rejected")
	for _, url := range []string{"", strings.Replace(server.URL, "//", "//user:"+key+"@", 1), server.URL + "?api_key=" + key} {
		_, err := unpaced(url).Create(t.Context(), 7001, order)
		wantClasses(t, url, err, "rejected")
		if strings.Contains(err.Error(), key) {
			t.Errorf("the key is in %q", err)
		}
	}
	if n := server.Count(vasttest.Create); n != 0 {
		t.Errorf("%d requests were sent", n)
	}
	// The first client may still have a connection, which would be reset and not refused.
	server, client = start(t, vasttest.Config{})
	server.Close()
	_, err = client.Create(t.Context(), 7001, order)
	wantClasses(t, "connection refused", err, "rejected")
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	var calls atomic.Int32
	client := serving(t, func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		http.Redirect(w, r, "/again", http.StatusPermanentRedirect)
	})
	if _, err := client.Create(t.Context(), 7001, order); err == nil || calls.Load() != 1 {
		t.Errorf("%d requests, %v", calls.Load(), err)
	}
}

func TestDestroyRetriesAndNeverGuesses(t *testing.T) {
	server, client := start(t, vasttest.Config{})
	id, err := client.Create(t.Context(), 7001, order)
	must(t, err)
	for _, fault := range []vasttest.Fault{vasttest.RateLimit, vasttest.Gateway, vasttest.DropAfter} {
		server.Inject(vasttest.Destroy, fault, 1)
	}
	must(t, client.Destroy(t.Context(), id))
	if server.Count(vasttest.Destroy) != 4 || len(server.Instances()) != 0 {
		t.Errorf("%d requests left %v", server.Count(vasttest.Destroy), server.Instances())
	}
	for body, status := range map[string]int{"404 page not found": 404, "{}": 200, "<html>Sign in</html>": 200, `{"success":false}`: 200} {
		if answering(t, status, body).Destroy(t.Context(), id) == nil {
			t.Errorf("%d %s passed for a destroy", status, body)
		}
	}
}

func TestCallsKeepTheirGaps(t *testing.T) {
	server, client := start(t, vasttest.Config{Pace: 0.01})
	client.Pace = 0.01
	var all sync.WaitGroup
	for i := range vast.OfferID(4) {
		all.Go(func() {
			id, err := client.Create(t.Context(), 7001+i, order)
			err = errors.Join(err, client.Destroy(t.Context(), id))
			if err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if server.Count(vasttest.Destroy) != 4 {
		t.Errorf("%d requests for 4 destroys", server.Count(vasttest.Destroy))
	}
}

func TestRetryAfterIsHonouredWithinABound(t *testing.T) {
	for seconds, want := range map[string]int{"10": 4, "600": 1} {
		times := make(chan time.Time, 10)
		client := serving(t, func(w http.ResponseWriter, _ *http.Request) {
			times <- time.Now()
			w.Header().Set("Retry-After", seconds)
			w.WriteHeader(http.StatusTooManyRequests)
		})
		client.Pace = 0.003
		_, err := client.List(t.Context())
		var refusal *vast.Error
		if !errors.As(err, &refusal) || fmt.Sprint(refusal.RetryAfter.Seconds()) != seconds || len(times) != want {
			t.Fatalf("Retry-After %s: %d requests, %v", seconds, len(times), err)
		}
		if first := <-times; want > 1 && (<-times).Sub(first) < 30*time.Millisecond {
			t.Error("the retry came too early")
		}
	}
}

func TestNoKeyOrEscapeIsEverShown(t *testing.T) {
	for _, body := range []string{`{"msg":"bad \u001b[2J key ` + key + `"}`, "bad \x1b[2J " + key, `{"instance_api_key":"the-instance-key","x`} {
		client := answering(t, 400, body)
		_, err := client.Create(t.Context(), 7001, order)
		shown := fmt.Sprintf("%v %#v %v %+v %#v", err, err, client, *client, client)
		if strings.Contains(shown, key) || strings.Contains(shown, "the-instance-key") || strings.Contains(shown, "\x1b") {
			t.Errorf("shown: %q", shown)
		}
	}
}

func TestCredit(t *testing.T) {
	for body, want := range map[string]float64{string(sample(t, "user")): 25.5, `{"balance":3}`: 3, `{"credit":0,"balance":-2}`: -2} {
		if got, err := answering(t, 200, body).Credit(t.Context()); got != want || err != nil {
			t.Errorf("%s: %v, %v", body, got, err)
		}
	}
	if _, err := answering(t, 200, "{}").Credit(t.Context()); err == nil {
		t.Error("no figure passed for no credit")
	}
}

func TestFindKey(t *testing.T) {
	home := t.TempDir()
	env := map[string]string{"HOME": home}
	check := func(wantKey, wantSource string) {
		t.Helper()
		if key, source := vast.FindKey(func(name string) string { return env[name] }); key != wantKey || source != wantSource {
			t.Errorf("got %q from %q, want %q from %q", key, source, wantKey, wantSource)
		}
	}
	check("", "")
	for _, name := range []string{".vast_api_key", ".config/vastai/vast_api_key", ".config/vastai/vast_tfa_key", "xdg/vastai/vast_api_key"} {
		path := filepath.Join(home, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, []byte(name+"\n"), 0o600))
		if strings.HasPrefix(name, "xdg") {
			env["XDG_CONFIG_HOME"] = filepath.Join(home, "xdg")
		}
		check(name, path)
	}
	env["VAST_API_KEY"] = key
	check(key, "VAST_API_KEY")
}
