package doctor

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/manage/gc"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/spec"
)

// A trial's command reports in lines of this form, among whatever else gets into its log.
const factPrefix = "fedsub-doctor "

// outcome is what a finished trial tells.
type outcome struct {
	host  string
	facts map[string]string
}

// errSlow means that a trial neither finished nor failed in time.
var errSlow = errors.New("it did not finish in time")

// try takes a spec through the public path. It gives up when ctx ends or hopeless returns an error.
// It leaves no job behind, and no run but one that has a log to read.
func try(ctx context.Context, a *app.App, text map[string]any, options spec.Options, hopeless func() error) (*outcome, error) {
	data, err := json.Marshal(text)
	if err != nil {
		return nil, err
	}
	specs, err := spec.Parse("doctor", data, "/", options) // the one folder that every machine has
	if err != nil {
		return nil, err
	}
	// A time-out in mid-submit would be taken for a fault of the nodes, so it counts only afterwards.
	submitting, release := withoutDeadline(ctx)
	defer release()
	runs, err := a.Prepare(submitting, specs[:1])
	if err != nil {
		return nil, err
	}
	r := runs[0]
	r.Notify = false
	if err := a.Submit(submitting, runs); err != nil {
		return nil, err
	}
	var failure error
	driveErr := a.Drive(ctx, runs, func(s *record.State) bool {
		if !s.Phase.Ended() {
			failure = hopeless()
		}
		return failure != nil || s.Phase.Ended()
	})
	status, err := view.Read(r)

	cleanUp, cancel := context.WithTimeout(context.WithoutCancel(ctx), a.Config.StopGrace.D()+time.Minute)
	defer cancel()
	if err != nil || !status.State.Ended() {
		err = errors.Join(err, a.Cancel(cleanUp, r, "", int(syscall.SIGTERM)))
	}
	var last *record.State
	clean := a.Drive(cleanUp, runs, func(s *record.State) bool {
		last = s
		return s.Clean
	}) == nil
	if err != nil {
		return nil, err
	}
	result, tail := readOutcome(status)
	switch {
	case status.State == record.Finished:
		failure = nil
	case failure != nil:
	case errors.Is(driveErr, context.DeadlineExceeded):
		failure = fmt.Errorf("%w: %s", errSlow, cmp.Or(status.Reason, status.Workers[0].Reason, string(status.State)))
	case driveErr != nil:
		failure = driveErr
	case len(status.Workers[0].Attempts) == 0 && !strings.Contains(status.Reason, r.Path()):
		failure = errors.New(status.Reason)
	default:
		return nil, fmt.Errorf("run %s %s: %s", r.ID, status.State, strings.TrimSpace(status.Reason+"\n"+tail))
	}
	if clean {
		_ = gc.Remove(cleanUp, r, last) // or the next gc --all does
	}
	return result, failure
}

// withoutDeadline returns a context that ends when ctx is cancelled, but not when it times out.
func withoutDeadline(ctx context.Context) (context.Context, func()) {
	untimed, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
			cancel(context.Cause(ctx))
		}
	})
	return untimed, func() {
		stop()
		cancel(nil)
	}
}

func readOutcome(status *view.Status) (result *outcome, tail string) {
	result = &outcome{facts: map[string]string{}}
	attempts := status.Workers[0].Attempts
	if len(attempts) == 0 {
		return result, ""
	}
	last := attempts[len(attempts)-1]
	result.host = last.Host
	file, err := os.Open(last.Log)
	if err != nil {
		return result, ""
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, 1<<20))
	for line := range strings.Lines(string(data)) {
		if fact, ok := strings.CutPrefix(strings.TrimSpace(line), factPrefix); ok {
			name, value, _ := strings.Cut(fact, "=")
			result.facts[name] = value
		}
	}
	return result, string(data[max(0, len(data)-500):])
}

// hostScript trains by copying the model, and says what the machine has.
const hostScript = `say() { echo "` + factPrefix + `$1=$2"; }
say system "$(uname -sm)"
say python "$(python3 -V 2>/dev/null)"
for tool in nvidia-smi amd-smi rocm-smi; do
	if command -v "$tool" >/dev/null; then say gpu "$tool"; break; fi
done
cp "$FEDSUB_PARAMS" "$FEDSUB_OUTPUT"`

// Trial runs one small federated round on a listed or joined host, and says what that lacks.
// The home must exist, and ctx should have a deadline.
func Trial(ctx context.Context, a *app.App, host string) []Finding {
	broken := func(detail any, fix string) []Finding {
		return []Finding{{"host", Broken, fmt.Sprint(host, ": ", detail), fix}}
	}
	var listErr error
	find := func() (control.Host, bool) {
		var hosts []control.Host
		hosts, listErr = a.Hosts()
		if i := slices.IndexFunc(hosts, func(h control.Host) bool { return h.Name == host }); i >= 0 {
			return hosts[i], true
		}
		return control.Host{}, false
	}
	before, known := find()
	if !known && listErr != nil {
		return broken("cannot list your machines: "+listErr.Error(), "try again later")
	} else if !known {
		return broken("there is no such host", "list it under `hosts` in the configuration, or run `fedsub join` on it")
	} else if before.Joined && before.Away != "" {
		return broken(before.Away, "run `fedsub join` on it again")
	}
	// A run would wait for an unreachable host to come back, so that is asked first.
	if i := slices.IndexFunc(a.Config.Hosts, func(h spec.Host) bool { return h.Name == host }); i >= 0 {
		destination := a.Config.Hosts[i].SSH
		if err := logIn(ctx, transport.Target{Destination: destination, Options: a.Config.SSHOptions}); err != nil {
			return broken("unreachable: "+err.Error(), "make `ssh "+destination+" true` work without a prompt: it needs a known host key, and a key with no passphrase")
		}
	}
	model := a.Home.Path("cache", "doctor-"+a.Home.Nonce()+".safetensors")
	const header = `{"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}  `
	if err := os.WriteFile(model, slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), make([]byte, 8)), 0o600); err != nil {
		return broken(err, "make room in "+a.Home.Dir)
	}
	defer os.Remove(model)

	started := time.Now()
	result, err := try(ctx, a, map[string]any{
		"name": "doctor", "backend": spec.SSH, "command": []string{"sh", "-c", hostScript}, "retries": 0,
		"federate": map[string]any{"rounds": 1, "init": model, "pin": map[string][]string{"0": {host}}},
	}, spec.Options{}, func() error {
		if h, _ := find(); h.Problem != "" && h.Checked.After(before.Checked) {
			return errors.New(h.Problem)
		}
		return nil
	})
	if errors.Is(err, errSlow) {
		return broken(err, "try again once it has a free slot, or with a longer --timeout")
	} else if err != nil {
		return broken(err, "it needs sh, room in ~/.fedsub, and a fedsub that runs there: for another kind of machine, name one under `binaries` in the configuration")
	}
	after, _ := find()
	findings := []Finding{
		{"host", OK, fmt.Sprintf("%s (%s) trained a round in %v", host, result.facts["system"], time.Since(started).Round(100*time.Millisecond)), ""},
		{"python", OK, host + " has " + result.facts["python"], ""},
		{"gpu", OK, host + " has " + strings.Join(after.GPUs, ", "), ""},
	}
	if result.facts["python"] == "" {
		findings[1] = Finding{"python", Warning, host + " has no python3 on its PATH", "for Python workers, install it, or give the host a PATH under `hosts.env`"}
	}
	if result.facts["gpu"] == "" {
		findings[2] = Finding{"gpu", Warning, host + " has no nvidia-smi, amd-smi or rocm-smi", "for workers with GPUs, install the driver's tools, or give the spec a `precheck`"}
	} else if len(after.GPUs) == 0 {
		findings[2] = Finding{"gpu", Warning, host + " has no GPU that " + result.facts["gpu"] + " shows as usable", "for workers with GPUs, run that tool there and see to what it says"}
	} else if len(after.Busy) > 0 {
		findings[2].Detail += fmt.Sprintf("; %d in use by others", len(after.Busy))
	}
	return findings
}

func logIn(ctx context.Context, target transport.Target) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cmd, err := target.Command(ctx, "true")
	if err != nil {
		return err
	}
	out, err := cmd.CombinedOutput()
	if said := strings.TrimSpace(string(out[max(0, len(out)-300):])); err != nil && said != "" {
		return errors.New(said)
	}
	return err
}
