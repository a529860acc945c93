package vasttest_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/templates"
	"github.com/fedsub/fedsub/vast"
	"github.com/fedsub/fedsub/vast/vasttest"
	"github.com/fedsub/fedsub/vast/vasttest/machine"
)

// A rental is an instance with a real machine, rented through the real client.
type rental struct {
	*testing.T
	*machine.Machine
	server   *vasttest.Server
	client   *vast.Client
	id       vast.InstanceID
	dir, key string
}

// rent starts a rental with the real start script, or with none if the lease is 0.
func rent(t *testing.T, config vasttest.Config, flaw vasttest.Flaw, lease time.Duration) *rental {
	t.Helper()
	box.Need(t)
	config.Machines = true
	r := &rental{T: t, dir: t.TempDir()}
	r.server, r.client = start(t, config)
	var err error
	r.key, err = transport.EnsureKey(filepath.Join(r.dir, "key"))
	must(t, err)
	order := vast.Order{Label: "test", Image: "image"}
	if lease > 0 {
		order.OnStart, err = templates.OnStart(templates.Start{PublicKey: r.key, Lease: lease, URL: r.server.URL})
		must(t, err)
	}
	r.server.Spoil(flaw)
	r.id, err = r.client.Create(t.Context(), 7001, order)
	must(t, err)
	testenv.Await(t, "the machine", func() bool {
		if status := r.truth().Status; status == "created" {
			t.Fatal(r.listed().Message)
		}
		return r.truth().Machine != nil
	})
	r.Machine = r.truth().Machine
	return r
}

func (r *rental) truth() vasttest.Instance { return r.server.History()[0] }

func (r *rental) listed() vast.Instance {
	instances, err := r.client.List(r.Context())
	must(r, err)
	return instances[0]
}

func (r *rental) ssh(route machine.Route, line string) (stdout, stderr string, err error) {
	at := r.listed().Endpoints()[route]
	options := append([]string{"-F", os.DevNull, "-o", "LogLevel=INFO"}, transport.RentalOptions(filepath.Join(r.dir, "key"), filepath.Join(r.dir, "known"), int64(r.id))...)
	cmd, err := transport.Target{Destination: at.Host, Port: at.Port, Options: options}.Command(r.Context(), line)
	must(r, err)
	var out, said bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &said
	err = cmd.Run()
	return out.String(), said.String(), err
}

func (r *rental) path(name string) string { return filepath.Join(r.Home(), ".fedsub", name) }

// await returns one of the watchdog's files, once it is there.
func (r *rental) await(name string) (content string) {
	testenv.Await(r, name, func() bool {
		data, _ := os.ReadFile(r.path(name))
		content = string(data)
		return content != ""
	})
	return strings.TrimSpace(content)
}

func (r *rental) write(name, content string) {
	must(r, os.WriteFile(r.path("next"), []byte(content), 0o700))
	must(r, os.Rename(r.path("next"), r.path(name)))
}

func (r *rental) used() int {
	seconds, err := strconv.Atoi(strings.Fields(r.await("used"))[0])
	must(r, err)
	return seconds
}

// stopFor restarts the container as if it had been stopped for that long.
func (r *rental) stopFor(seconds int64) {
	r.server.Afflict(int64(r.id), vasttest.Outbid)
	r.write("used", fmt.Sprintln(r.used(), time.Now().Unix()-seconds))
	r.server.Afflict(int64(r.id), "")
}

func (r *rental) awaitSelfDestroy() {
	testenv.Await(r, "the rental to destroy itself", func() bool { return r.truth().SelfDestroyed })
}

func TestARentalIsARealMachine(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "curl")
	home := t.TempDir()
	must(t, os.WriteFile(filepath.Join(home, "secret"), nil, 0o600))
	r := rent(t, vasttest.Config{Hide: []string{home}, Dir: home, Env: []string{"NOTE=two\nlines"}}, vasttest.BadKeyModes, time.Hour)
	if verdict := r.await("watchdog"); verdict != "ok" {
		t.Errorf("the watchdog says %q", verdict)
	}
	for _, route := range []machine.Route{machine.Direct, machine.Proxy} {
		out, said, err := r.ssh(route, "ls "+home+`; hostname; nvidia-smi -L | wc -l; echo "${CONTAINER_API_KEY-unset}"`)
		if err != nil || out != "rental-9001\n1\nunset\n" || !strings.Contains(said, "Welcome to vast.ai") {
			t.Errorf("route %d: %q, %q, %v", route, out, said, err)
		}
	}
	env := strings.Split(r.await("env"), "\x00")
	if !slices.Contains(env, "NOTE=two\nlines") || !slices.Contains(env, "CONTAINER_ID=9001") || strings.Contains(r.await("env"), "CONTAINER_API_KEY") {
		t.Errorf("saved environment: %q", env)
	}

	r.server.Afflict(int64(r.id), vasttest.DirectBlocked)
	if _, _, err := r.ssh(machine.Direct, "true"); err == nil {
		t.Error("the blocked port answered")
	}
	// A process that holds a pipe open shows from outside whether it is alive.
	if _, said, err := r.ssh(machine.Proxy, "mkfifo alive; exec 3<>alive; setsid sleep 999 </dev/null >/dev/null 2>&1 &"); err != nil {
		t.Fatal(err, said)
	}
	alive, err := os.Open(filepath.Join(r.Home(), "alive"))
	must(t, err)
	defer alive.Close()
	must(t, r.client.Destroy(t.Context(), r.id))
	if n, _ := alive.Read(make([]byte, 1)); n != 0 {
		t.Error("something wrote to the pipe")
	}
	if _, err := os.Stat(r.Home()); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the disk outlived the instance: %v", err)
	}
}

func TestTmuxSwallowsCommandsWithoutTheStartScript(t *testing.T) {
	t.Parallel()
	r := rent(t, vasttest.Config{Offers: []vasttest.Offer{{Price: 1e-9, DiskPrice: 1e-9, UpPrice: 1000}}}, "", 0)
	attach := fmt.Sprintf("%s/api/v0/instances/%d/ssh/", r.server.URL, r.id)
	if _, answer := send(t, "POST", attach, r.server.Key, fmt.Sprintf(`{"ssh_key": %q}`, r.key)); answer["success"] != true {
		t.Fatal(answer)
	}
	if out, said, _ := r.ssh(machine.Direct, "echo ran"); out != "" || !strings.Contains(said, "not a terminal") {
		t.Errorf("got %q, %q", out, said)
	}
	must(t, os.WriteFile(filepath.Join(r.Home(), ".no_auto_tmux"), nil, 0o600))
	if out, said, err := r.ssh(machine.Direct, "head -c 1000000 /dev/zero"); len(out) != 1e6 {
		t.Fatal(said, err)
	}
	if spent := r.server.Spent(); spent < 1 || spent > 1.1 {
		t.Errorf("1 MB at $1000 a GB cost $%v", spent)
	}
}

func TestARentalDestroysItself(t *testing.T) {
	t.Parallel()
	for tool, others := range map[string][]string{"curl": {"wget", "python3"}, "wget": {"curl", "python3"}, "python3": {"curl", "wget"}} {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			testenv.Need(t, "/usr/bin/"+tool)
			config := vasttest.Config{Env: []string{"PATH=/usr/bin:/bin"}}
			for _, other := range others {
				if _, err := os.Stat("/usr/bin/" + other); err == nil {
					config.Hide = append(config.Hide, "/usr/bin/"+other)
				}
			}
			r := rent(t, config, "", 4*time.Second)
			r.server.Inject(vasttest.SelfDestroy, vasttest.Gateway, 1)
			// While the request is held, its client is among the machine's processes.
			commands := make(chan string, 1)
			r.server.Before(func(q vasttest.Request) {
				if q.Call == vasttest.SelfDestroy && r.server.Count(q.Call) == 1 {
					out, _, _ := r.ssh(machine.Direct, "cat /proc/[0-9]*/cmdline")
					commands <- out
				}
			})
			if verdict := r.await("watchdog"); verdict != "ok" {
				t.Errorf("the watchdog says %q", verdict)
			}
			r.awaitSelfDestroy()
			if all := <-commands; !strings.Contains(all, tool) || strings.Contains(all, "instance-") {
				t.Errorf("want %s running without the key in its arguments, got %q", tool, all)
			}
			if i := r.truth(); i.Destroyed.Sub(i.Created) < 3*time.Second {
				t.Errorf("destroyed after only %v", i.Destroyed.Sub(i.Created))
			}
		})
	}
}

func TestTheLeaseIsRenewedOnlyByALargerNumber(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "curl")
	r := rent(t, vasttest.Config{}, "", 1000*time.Second)
	r.await("watchdog")
	r.write("lease", "5000\n")
	r.stopFor(3000)
	testenv.Await(t, "the time stopped to count", func() bool { return r.used() >= 3000 })
	for _, junk := range []string{"10", "soon"} {
		r.write("lease", junk)
		from := r.used()
		testenv.Await(t, "the watchdog to go on", func() bool { return r.used() > from || r.truth().SelfDestroyed })
	}
	if r.server.Count(vasttest.SelfDestroy) > 0 {
		t.Fatal("the rental ended inside its renewed lease")
	}
	r.write("lease", "5000")
	r.stopFor(2000)
	r.awaitSelfDestroy()
}

func TestTheWatchdogSaysWhenItCannotDestroy(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "curl")
	for flaw, want := range map[vasttest.Flaw]string{vasttest.NoKey: "no API key", vasttest.NoRoute: "cannot reach the API"} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			if got := rent(t, vasttest.Config{}, flaw, time.Hour).await("watchdog"); !strings.Contains(got, want) {
				t.Errorf("the watchdog says %q", got)
			}
		})
	}
}

func TestTheWatchdogFallsBackOnFedsub(t *testing.T) {
	t.Parallel()
	r := rent(t, vasttest.Config{}, vasttest.NoHTTPTools, time.Hour)
	r.await("used")
	r.write("fedsub", "#!/bin/sh\necho \"$* $CONTAINER_ID ${CONTAINER_API_KEY%%-*} $VAST_URL\" >\"called$#\"\n")
	if got, verdict := r.await("called2"), r.await("watchdog"); !strings.HasPrefix(got, "self-destroy --check 9001") || verdict != "ok" {
		t.Errorf("the proof was %q, and the watchdog says %q", got, verdict)
	}
	r.stopFor(3600)
	if got := r.await("called1"); got != "self-destroy 9001 instance "+r.server.URL {
		t.Errorf("fedsub was called as %q", got)
	}
}

func TestTheServersEnvironmentStaysOutside(t *testing.T) {
	t.Setenv("VAST_API_KEY", "the-real-key")
	r := rent(t, vasttest.Config{}, "", time.Hour)
	if env := r.await("env"); strings.Contains(env, "the-real-key") || strings.Contains(env, r.server.Key) {
		t.Errorf("an account key is in %q", env)
	}
}
