package ray

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/backend/ray/jobsapi"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// These are the cases that one real node cannot be made to show. Package test/ray has the rest.

// answering returns a backend whose cluster gives one answer to every request.
func answering(t *testing.T, code int, body func(home *store.Home) string) Backend {
	home, err := store.Create(sys.Real(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		fmt.Fprint(w, body(home))
	}))
	t.Cleanup(server.Close)
	return Backend{Home: home, Client: jobsapi.Client{Address: server.URL, Token: "hunter2"}}
}

func text(body string) func(*store.Home) string { return func(*store.Home) string { return body } }

func TestOnlyASureRefusalHasAClass(t *testing.T) {
	for _, c := range []struct {
		code int
		body string
		want error
	}{
		{400, "Traceback:\n  x\nTypeError: bad hunter2 \x1b[0m\n.\n", backend.ErrRefused},
		{401, "Unauthorized", backend.ErrLater},
		{302, "", backend.ErrLater},
		{500, "No available agent to submit job, please try again later.", nil},
		{504, "upstream timed out", nil},
		{200, "<html>Sign in</html>", nil},
		{200, "{}", nil},
	} {
		b := answering(t, c.code, text(c.body))
		r := &store.Run{Home: b.Home, Run: record.Run{ID: "a", Spec: spec.Spec{Groups: []spec.Group{{Name: "main"}}}}}
		id, err := b.Submit(t.Context(), r, &record.Job{N: 1, Parts: []record.Part{{Group: "main", Ranks: []int{0}}}})
		if id != "" || err == nil {
			t.Fatalf("%d %q was taken for a job", c.code, c.body)
		}
		for _, class := range []error{backend.ErrLater, backend.ErrRefused} {
			if errors.Is(err, class) != errors.Is(c.want, class) {
				t.Errorf("%d %q gave %q; want the class %v", c.code, c.body, err, c.want)
			}
		}
		if strings.ContainsAny(err.Error(), "\n\x1b") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q is no fit message", err)
		}
	}
}

func TestAnAnswerThatIsNoListIsAnError(t *testing.T) {
	for _, body := range []string{"", "null", "{}", `[{"submission_id": "a"`, "<html>"} {
		if seen, err := answering(t, 200, text(body)).List(t.Context(), backend.Query{}); err == nil {
			t.Errorf("%q was taken for the listing %v", body, seen)
		}
	}
}

func TestOnlyRaysOwnNotFoundMeansThatAJobIsGone(t *testing.T) {
	for body, gone := range map[string]bool{"Job a does not exist": true, "default backend - 404": false} {
		if err := answering(t, 404, text(body)).Cancel(t.Context(), nil, &record.Job{ID: "a"}); (err == nil) != gone {
			t.Errorf("%q gave %v", body, err)
		}
	}
}

func TestJobsOfRunsThatAreLongOverLeaveTheListing(t *testing.T) {
	b := answering(t, 200, func(home *store.Home) string {
		job := func(run string, ago time.Duration) string {
			return fmt.Sprintf(`{"submission_id": %q, "status": "STOPPED", "end_time": %d}`, home.JobName(run, 1), time.Now().Add(-ago).UnixMilli())
		}
		return "[" + job("active", 48*time.Hour) + "," + job("recent", time.Minute) + "," + job("over", 48*time.Hour) + `, {"submission_id": null}]`
	})
	if err := b.Home.Activate("active", 0); err != nil {
		t.Fatal(err)
	}
	seen, err := b.List(t.Context(), backend.Query{})
	if err != nil || len(seen) != 2 || seen[0].ID != b.Home.JobName("active", 1) || seen[1].ID != b.Home.JobName("recent", 1) {
		t.Errorf("the listing is %v, %v", seen, err)
	}
}

func TestNoEndButAStopIsTheUsersCancel(t *testing.T) {
	for _, c := range []struct {
		job   jobsapi.Job
		stage listing.Stage
		cause record.Cause
	}{
		{jobsapi.Job{Status: jobsapi.Stopped}, listing.Ended, record.Cancelled},
		{jobsapi.Job{Status: jobsapi.Succeeded}, listing.Ended, record.Lost},
		{jobsapi.Job{Status: jobsapi.Failed, ExitCode: new(143)}, listing.Ended, record.Lost},
		{jobsapi.Job{Status: jobsapi.Failed, Message: "Job supervisor actor died"}, listing.Ended, record.Lost},
		{jobsapi.Job{Status: jobsapi.Failed, GaveUp: true}, listing.Ended, record.Preempted},
		{jobsapi.Job{Status: jobsapi.Pending}, listing.Queued, ""},
		{jobsapi.Job{Status: "SUSPENDED"}, listing.Running, ""},
	} {
		if seen := readJob(c.job, false, nil); seen.Stage != c.stage || seen.Cause != c.cause {
			t.Errorf("%+v is seen as %+v", c.job, seen)
		}
	}
	if seen := readJob(jobsapi.Job{Status: jobsapi.Running}, true, nil); seen.Stage != listing.Running {
		t.Errorf("a job that was told to stop, and still runs, is seen as %+v", seen)
	}
}

func TestAWorkerMustFitOnOneNode(t *testing.T) {
	nodes := []jobsapi.Node{
		{Total: jobsapi.Resources{"CPU": 64, "memory": 256 << 30}},
		{Total: jobsapi.Resources{"CPU": 8, "memory": 32 << 30, "GPU": 2, "accelerator_type:T4": 1}},
	}
	for need, fits := range map[spec.Resources]bool{
		{CPUs: 64, MemoryMiB: 256 << 10}:        true,
		{CPUs: 8, GPUs: 2, GPUType: "T4"}:       true,
		{CPUs: 1, GPUs: 0.5}:                    true,
		{CPUs: 9, GPUs: 1}:                      false,
		{CPUs: 1, GPUs: 1, MemoryMiB: 33 << 10}: false,
		{CPUs: 1, GPUs: 1, GPUType: "t4"}:       false,
	} {
		if why := Misfit(need, nodes); (why == "") != fits {
			t.Errorf("%s: %q", Describe(need), why)
		}
		if why := Misfit(need, nil); why != "" {
			t.Errorf("with no nodes known, %s: %q", Describe(need), why)
		}
	}
}

func TestALoopbackAddressIsUsedOnlyOnItsHost(t *testing.T) {
	home := &store.Home{}
	home.Self.Host = "node7"
	for address, usable := range map[string]bool{"http://head:8265": true, "http://localhost:8265": false, "http://127.0.0.1:8265": false, "http://[::1]:8265": false} {
		r := &store.Run{Home: home, Run: record.Run{Host: "login1", Config: spec.Config{Ray: spec.RayConfig{Address: address}}}}
		if _, err := Connect(r, ""); (err == nil) != usable {
			t.Errorf("%s from another host: %v", address, err)
		}
		r.Host = "node7"
		b, err := Connect(r, "")
		if namesHost := strings.Contains(b.Address(), "node7"); err != nil || namesHost == usable {
			t.Errorf("%s from its own host is %q, %v", address, b.Address(), err)
		}
	}
}

func TestTheNodeKeepsItsOwnVariables(t *testing.T) {
	env := Environment(
		[]string{"PATH=/conda", "A=node", "B=node", "RAY_ADDRESS=head:6379", "ROCR_VISIBLE_DEVICES=1"},
		[]string{"PATH=/mine", "A=submit", "RAY_ADDRESS=http://head:8265", "TMPDIR=/login", "CUDA_VISIBLE_DEVICES=7", "ROCR_VISIBLE_DEVICES=7"},
	)
	want := map[string]string{
		"PATH": "/mine:/conda", "A": "submit", "B": "node", "RAY_ADDRESS": "head:6379", "TMPDIR": "", "CUDA_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": "1",
	}
	got := map[string]string{}
	for name := range want {
		got[name] = executor.Getenv(env, name)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
