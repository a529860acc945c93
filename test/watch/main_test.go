// Package watch_test looks at real runs as a user does: in a browser, in Prometheus, and through notices.
package watch_test

import (
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const markup = `<img src=x onerror="document.title='markup ran'">`

// gated is a run of three rounds. Rank 1 fails once in the first, and in the third it waits for
// the file "go". Each worker announces $ENDPOINT.
const gated = `
name: gated
count: 2
command: [toy]
env:
  TOY_BEFORE: sh ./before.sh
federate: {rounds: 3, evaluate: {command: [toy]}}
`

const before = `
[ "$FEDSUB_GROUP" = main ] || exit 0
echo "$ENDPOINT" >"$FEDSUB_ANNOUNCE"
case $FEDSUB_RANK.$FEDSUB_ROUND in
1.1) [ -e failed ] || { touch failed; cat markup; exit 7; } ;;
1.3) touch waiting; until [ -e go ]; do sleep 0.05; done ;;
esac
`

// startGated returns once the run is held in its third round.
func startGated(r *rig.Rig) string {
	r.Write("before.sh", before)
	r.Write("markup", markup+"\n")
	id := r.Submit(gated)
	r.Start("wait", id)
	r.Await(id, "the third round", func(s *view.Status) bool {
		_, err := os.Stat(r.Path("waiting"))
		return err == nil && s.Round == 2
	})
	return id
}

// server is asked as a program would ask it.
type server struct {
	*rig.Server
	t *testing.T
}

func startServer(t *testing.T, r *rig.Rig) *server { return &server{r.Serve(), t} }

// ask makes a request, with headers as name, value, name, value, and follows no redirect.
func ask(t *testing.T, method, url, body string, headers ...string) (*http.Response, string) {
	t.Helper()
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	rig.Must(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := new(http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	rig.Must(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	rig.Must(t, err)
	return response, string(data)
}

func (s *server) get(path string, status int) string {
	s.t.Helper()
	response, body := ask(s.t, "GET", s.URL+path, "", "Authorization", "Bearer "+s.Token)
	if response.StatusCode != status {
		s.t.Fatalf("%s answered %s, not %d: %s", path, response.Status, status, body)
	}
	return body
}

func create(t *testing.T, path string) *os.File {
	t.Helper()
	f, err := os.Create(path)
	rig.Must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func contains(t *testing.T, what, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%s lacks %q:\n%.3000s", what, want, text)
		}
	}
}
