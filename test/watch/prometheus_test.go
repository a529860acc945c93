package watch_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// scrapeConfig is the manual's example, for this server and with quicker polls.
func scrapeConfig(t *testing.T, r *rig.Rig, s *server) string {
	manual, err := filepath.Abs("../../docs/monitoring.md")
	rig.Must(t, err)
	example := regexp.MustCompile("(?s)```yaml\n(scrape_configs:.*?)```").FindStringSubmatch(r.Read(manual))
	if example == nil {
		t.Fatal("the manual has no scrape_configs")
	}
	return "global: {scrape_interval: 500ms}\n" + strings.NewReplacer(
		"127.0.0.1:9477", strings.TrimPrefix(s.URL, "http://"), "/home/me/.local/state/fedsub/serve.token", s.TokenFile, "refresh_interval: 30s", "refresh_interval: 500ms",
	).Replace(example[1])
}

func TestPrometheusDiscoversAndScrapes(t *testing.T) {
	testenv.Need(t, "prometheus", "promtool")
	t.Parallel()
	exporter := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		fmt.Fprintln(w, "trainer_steps 42")
	}))
	defer exporter.Close()
	r := rig.New(t)
	r.Env = append(r.Env, "ENDPOINT="+exporter.Listener.Addr().String())
	id := startGated(r)
	s := startServer(t, r)

	lint := exec.Command("promtool", "check", "metrics")
	lint.Stdin = strings.NewReader(s.get("/metrics", 200))
	if out, err := lint.CombinedOutput(); err != nil {
		t.Errorf("promtool: %v\n%s", err, out)
	}

	config := r.Write("prometheus.yml", scrapeConfig(t, r, s))
	cmd := exec.Command("prometheus", "--config.file", config, "--storage.tsdb.path", r.Path("tsdb"), "--web.listen-address", "127.0.0.1:0")
	cmd.Stderr = create(t, r.Path("prometheus.log"))
	rig.Must(t, cmd.Start())
	defer func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}()
	var address []string
	testenv.Await(t, "Prometheus to be ready", func() bool {
		log := r.Read("prometheus.log")
		address = regexp.MustCompile(`Listening on.* address=(\S+)`).FindStringSubmatch(log)
		return address != nil && strings.Contains(log, "Server is ready")
	})
	await := func(query, want string) {
		t.Helper()
		testenv.Await(t, query+" to be "+want, func() bool {
			_, body := ask(t, "GET", "http://"+address[1]+"/api/v1/query?query="+url.QueryEscape(query), "")
			var answer struct {
				Data struct{ Result []struct{ Value [2]any } }
			}
			return json.Unmarshal([]byte(body), &answer) == nil && len(answer.Data.Result) == 1 && answer.Data.Result[0].Value[1] == want
		})
	}
	run := `run="` + id + `"`
	await(`fedsub_run_rounds_committed{`+run+`}`, "2")
	await(`fedsub_run_metric{metric="loss",`+run+`}`, "2")
	await(`count(fedsub_run_goodput_ratio{`+run+`} > 0 < 1)`, "1")
	await(`fedsub_run_sent_bytes + fedsub_run_received_bytes + fedsub_run_dropped_updates`, "0")
	await(`fedsub_attempts{group="main",state="errored",`+run+`}`, "1")
	await(`trainer_steps{group="main",rank="0",`+run+`}`, "42")
	await(`trainer_steps{group="main",rank="1",`+run+`}`, "42")

	r.Write("go", "")
	r.Wait(0, id)
	await(`fedsub_run_state{state="finished",`+run+`}`, "1")
	await(`absent(up{rank!=""})`, "1")
}
