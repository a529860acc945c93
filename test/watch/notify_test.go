package watch_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestANoticeIsRetriedAndBlocksNoTick(t *testing.T) {
	t.Parallel()
	var posts atomic.Int32
	var body atomic.Value
	release := make(chan struct{})
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		data, _ := io.ReadAll(request.Body)
		body.Store(data)
		if posts.Add(1) == 1 {
			select {
			case <-release:
			case <-request.Context().Done():
			}
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(hook.Close)
	r := rig.New(t)
	r.Configure(rig.Quick + fmt.Sprintf("notify: {webhook: %s/s3cret-path, command: 'echo $FEDSUB_EVENT $FEDSUB_RUN_STATE >>told'}\n", hook.URL))
	id := r.Submit("command: [echo, hello]")
	r.Wait(0, id)
	testenv.Await(t, "the first post", func() bool { return posts.Load() > 0 })
	r.Expect(0, "tick")
	if posts.Load() != 1 || r.Read("told") != "" {
		t.Error("wait and tick did not return while the webhook was silent")
	}
	close(release)
	home := r.Open(id).Home
	testenv.Await(t, "the run to leave the index", func() bool {
		r.Expect(0, "tick")
		active, err := home.Active()
		return err == nil && len(active) == 0
	})
	var got struct{ Text, Run, State string }
	rig.Must(t, json.Unmarshal(body.Load().([]byte), &got))
	contains(t, "the text", got.Text, id+" finished")
	if got.Run != id || got.State != "finished" || posts.Load() != 2 || r.Read("told") != "ended finished\n" {
		t.Errorf("%d posts, the last %+v; the command was told %q", posts.Load(), got, r.Read("told"))
	}
	rig.Must(t, filepath.WalkDir(r.Home, func(path string, _ fs.DirEntry, _ error) error {
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte("s3cret-path")) {
			t.Errorf("%s has the webhook's address", path)
		}
		return nil
	}))
}

func TestAnUnattendedSlurmRunTellsOfItsEnd(t *testing.T) {
	r := rig.OnLab(t, lab.Start(t), nil)
	r.Configure(rig.Quick + "notify: {command: 'sleep 1; echo $FEDSUB_RUN_STATE >>told'}\n")
	r.Submit("command: [echo, hello]")
	testenv.Await(t, "the notice", func() bool { return r.Read("told") == "finished\n" })
}
