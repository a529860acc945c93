package notify

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// leaping is a clock on which a sleep takes no time.
type leaping struct {
	sys.Clock
	ahead atomic.Int64
}

func (c *leaping) Now() time.Time { return c.Clock.Now().Add(time.Duration(c.ahead.Load())) }

func (c *leaping) Sleep(_ context.Context, d time.Duration) error {
	c.ahead.Add(int64(max(d, 0)))
	return nil
}

// stamping makes the filesystem's clock the same one.
type stamping struct {
	sys.FS
	clock sys.Clock
}

func (f stamping) Touch(string) (time.Time, error) { return f.clock.Now(), nil }

type bench struct {
	Sender
	t      *testing.T
	notify spec.Notify
	log    strings.Builder
	posts  atomic.Int32
}

const text = "it's $(over) `now`"

func newBench(t *testing.T) *bench {
	system := sys.Real()
	system.Clock = &leaping{Clock: system.Clock}
	system.FS = stamping{system.FS, system.Clock}
	b := &bench{t: t}
	home, err := store.Create(system, t.TempDir())
	b.must(err)
	r := &store.Run{Run: record.Run{ID: "run-1", Spec: spec.Spec{Name: "run", Dir: t.TempDir(), Groups: []spec.Group{{Name: "main", Count: 1}}}}}
	b.must(home.Add(r, nil, func(s *record.State) error {
		s.Groups = map[string]*record.Group{"main": {}}
		s.Enter(home.Now(), record.Errored, "no luck")
		s.Tell(home.Now(), "ended", "%s", text)
		return nil
	}))
	log := logrus.New()
	log.SetOutput(&b.log)
	b.Sender = Sender{Run: r, Log: log, Settings: func() (spec.Notify, error) { return b.notify, nil }}
	return b
}

func (b *bench) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

// hook sets a webhook that answers its nth request with a status.
func (b *bench) hook(status func(n int32) int) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status(b.posts.Add(1)))
	}))
	b.t.Cleanup(server.Close)
	b.notify.Webhook = server.URL + "/s3cret"
	return server
}

func (b *bench) deliver() (notice *record.Notice, journal string) {
	b.t.Helper()
	b.must(b.Deliver(b.t.Context()))
	v, err := b.Run.State().Read()
	b.must(err)
	entries, err := b.Run.Journal(v.Value)
	b.must(err)
	return v.Value.Notices[0], fmt.Sprint(entries)
}

func (b *bench) file(name string) string {
	data, _ := os.ReadFile(filepath.Join(b.Run.Spec.Dir, name))
	return string(data)
}

func (b *bench) leap(d time.Duration) { _ = b.Run.Home.Clock.Sleep(b.t.Context(), d) }

func TestOnlyTheFailedChannelIsRetried(t *testing.T) {
	b := newBench(t)
	b.hook(func(n int32) int { return []int{500, 302, 204}[n-1] })
	b.notify.Command.Shell = `cat >>stdin; echo "$FEDSUB_EVENT $FEDSUB_RUN $FEDSUB_RUN_STATE $FEDSUB_TEXT" >>env`
	if n, journal := b.deliver(); !n.Done || n.Tries != 3 || b.posts.Load() != 3 || !strings.Contains(journal, `sent the "ended" notice`) {
		t.Errorf("after %d posts the notice is %+v, and the journal %s", b.posts.Load(), n, journal)
	}
	if got := b.file("env"); got != "ended run-1 errored "+text+"\n" {
		t.Errorf("the command saw %q", got)
	}
	var m message
	b.must(json.Unmarshal([]byte(b.file("stdin")), &m))
	if m.Text != text || m.Reason != "no luck" {
		t.Errorf("the command read %+v", m)
	}
}

func TestRacersSendOnce(t *testing.T) {
	b := newBench(t)
	b.hook(func(int32) int { return 200 })
	var racers sync.WaitGroup
	for range 8 {
		racers.Go(func() {
			if err := b.Deliver(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	racers.Wait()
	if n, _ := b.deliver(); !n.Done || b.posts.Load() != 1 {
		t.Errorf("after %d posts the notice is %+v", b.posts.Load(), n)
	}
}

func TestADeadClaimRunsOut(t *testing.T) {
	b := newBench(t)
	b.hook(func(int32) int { return 200 })
	_, err := b.claim()
	b.must(err)
	b.deliver()
	if b.posts.Load() != 0 {
		t.Error("a claimed notice was sent")
	}
	b.leap(claimFor)
	if n, _ := b.deliver(); !n.Done || b.posts.Load() != 1 {
		t.Errorf("after %d posts the notice is %+v", b.posts.Load(), n)
	}
}

func TestGivesUpAfterADayAndKeepsTheAddressSecret(t *testing.T) {
	b := newBench(t)
	server := b.hook(func(int32) int { panic(http.ErrAbortHandler) })
	if n, _ := b.deliver(); n.Done || n.Tries != 8 || !n.Next.After(b.Run.Home.Now()) {
		t.Errorf("after one process's patience the notice is %+v", n)
	}
	b.leap(giveUpAt)
	n, journal := b.deliver()
	if !n.Done || n.Tries != 9 || !strings.Contains(journal, `gave up on the "ended" notice: the webhook cannot be reached`) {
		t.Errorf("after a day the notice is %+v, and the journal %s", n, journal)
	}
	if all := journal + b.log.String(); strings.Contains(all, "s3cret") || strings.Contains(all, server.Listener.Addr().String()) {
		t.Errorf("the address shows in %s", all)
	}
}

func TestAHungCommandIsEndedWithItsChildren(t *testing.T) {
	b := newBench(t)
	b.Deadline = time.Second
	b.notify.Command.Argv = []string{"sh", "-c", "test -s child || { sleep 300 & echo $! >child; wait; }"}
	if n, journal := b.deliver(); !n.Done || !strings.Contains(journal, "the command took over 1s") {
		t.Errorf("the notice is %+v, and the journal %s", n, journal)
	}
	pid, err := strconv.Atoi(strings.TrimSpace(b.file("child")))
	b.must(err)
	testenv.Await(t, "the child's end", func() bool {
		_, alive := sys.Find(pid)
		return !alive
	})
}

func TestOnlyAReadableConfigurationDropsANotice(t *testing.T) {
	b := newBench(t)
	b.Run.ConfigPath = filepath.Join(t.TempDir(), "config.yaml")
	b.Settings = func() (spec.Notify, error) { return Configured(b.Run) }
	startedOn := func(host string) {
		_, err := b.Run.Change(func(s *record.State) error {
			s.Host = host
			return nil
		})
		b.must(err)
	}
	startedOn("the-login-node")
	if n, _ := b.deliver(); n.Done {
		t.Error("a host without the configuration dropped the notice")
	}
	startedOn(b.Run.Home.Self.Host)
	b.must(os.WriteFile(b.Run.ConfigPath, []byte("notify: s3cret\n"), 0o600))
	b.leap(longPause)
	if n, _ := b.deliver(); n.Done || strings.Contains(b.log.String(), "s3cret") {
		t.Errorf("with a mistake in the configuration the notice is %+v, and the log %s", n, &b.log)
	}
	b.must(os.Remove(b.Run.ConfigPath))
	b.leap(longPause)
	if n, journal := b.deliver(); !n.Done || !strings.Contains(journal, "no longer has `notify`") {
		t.Errorf("the notice is %+v, and the journal %s", n, journal)
	}
}
