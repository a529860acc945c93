package ray

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/backend/ray"
	"github.com/fedsub/fedsub/internal/backend/ray/jobsapi"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/testing/raylab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

const countsItsStarts = "command: echo started >>starts; ./gate open"

func TestAJobWhoseAnswerWasLostRunsOnce(t *testing.T) {
	r, proxy := user(t), raylab.NewProxy(t)
	r.Env = append(r.Env, "RAY_ADDRESS="+proxy.Address)
	proxy.Inject(raylab.LoseAnswers)
	id := r.Submit(countsItsStarts)
	r.Write("open", "")
	r.Wait(0, id)
	rig.Mentions(t, r.Expect(0, "events", id).Stdout, "got no clear answer")
	rig.Equal(t, "the starts", "started\n", r.Read("starts"))
	rig.Equal(t, "the number of Ray's jobs", 1, len(statuses(t, id)))
}

func TestAJobThatArrivesAfterItsReplacementNeverRuns(t *testing.T) {
	r, proxy := user(t), raylab.NewProxy(t)
	r.Env = append(r.Env, "RAY_ADDRESS="+proxy.Address)
	end := proxy.Inject(raylab.LoseRequests)
	id := r.Submit(countsItsStarts)
	end()
	waiting := r.Start("wait", id)
	r.AwaitFile("starts")
	rig.Mentions(t, r.Expect(0, "events", id).Stdout, "ray request 1 never arrived")
	rig.Must(t, waiting.Process.Kill()) // or its sweep might stop the late job before that can do harm

	run := r.Open(id)
	late, err := ray.Render(run, &record.Job{N: 1, Backend: spec.Ray, Parts: []record.Part{{Group: "main", Ranks: []int{0}}}})
	rig.Must(t, err)
	rig.Must(t, raylab.Client.Submit(t.Context(), late))
	testenv.Await(t, "the late job to leave", func() bool { return raylab.Jobs(t, late.ID)[0].Status == jobsapi.Succeeded })
	r.Write("open", "")
	r.Wait(0, id)
	rig.Equal(t, "the starts", "started\n", r.Read("starts"))
}

// The other cluster lists no jobs. If that listing spoke for the first run, its job would be replaced.
func TestEachRunKeepsItsOwnCluster(t *testing.T) {
	r := user(t)
	first := r.Submit(countsItsStarts)
	awaitFile(t, r, first, "starts")

	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		switch request.Method + " " + request.URL.Path {
		case "GET /api/version":
			fmt.Fprint(w, `{"ray_version": "2.52.1"}`)
		case "GET /api/jobs/":
			fmt.Fprint(w, "[]")
		default:
			http.Error(w, "not now", http.StatusServiceUnavailable)
		}
	}))
	defer other.Close()
	r.Configure(strings.Replace(quick, "1s}", "1s, address: '"+other.URL+"'}", 1))
	second := r.Submit("{name: a-run-that-ticks-take-first, command: 'true'}")
	ticks := func(what string, done func() bool) {
		testenv.Await(t, what, func() bool { r.Expect(0, "tick"); return done() })
	}
	ticks("the other cluster's listing to lack a job", func() bool {
		return strings.Contains(r.Expect(0, "events", second).Stdout, "never arrived")
	})

	// As under cron: no address, and the token in its file.
	other.Close()
	r.Configure(quick)
	r.Env = slices.DeleteFunc(r.Env, func(entry string) bool { return strings.HasPrefix(entry, "RAY_") })
	r.Write("../.ray/auth_token", raylab.Token+"\n")
	r.Write("open", "")
	status := r.Wait(0, first)
	rig.Equal(t, "the first run's attempts", []record.Cause{record.Done}, causes(status.Workers[0]))
	rig.Equal(t, "its jobs", []string{jobsapi.Succeeded}, statuses(t, first))
	if events := r.Expect(0, "events", first).Stdout; strings.Contains(events, other.URL) {
		t.Errorf("the other cluster's trouble is in the first run's events:\n%s", events)
	}
}
