package compat

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

func TestMain(m *testing.M) { rig.Main(m) }

// The runs in a saved home.
const (
	// endedSpec has finished.
	endedSpec = "name: ended\ncommand: [toy]\ncount: 2\nfederate: {rounds: 3}\n"
	// failedSpec has errored in its second stage.
	failedSpec = "name: failed\nretries: 0\ngroups:\n  first: {command: echo first >>stages}\n" +
		"  second: {after: [first], command: test -e mended && echo second >>stages}\n"
	// unfinishedSpec lost its machine in round 3, when only client 0 had delivered.
	unfinishedSpec = "name: unfinished\ncommand: [toy]\ncount: 2\nretries: 0\nfederate: {rounds: 5, strategy: fedadam}\n"
)

// Stand-ins for what differs from machine to machine.
const (
	savedRoot = "/home/user"
	savedHost = "login1"
)

// entry is a folder, if its path ends in a slash, or a file.
type entry struct {
	Path string `json:"path"`
	Text string `json:"text,omitempty"`
	Data []byte `json:"data,omitempty"`
}

func archive(format int) string {
	return filepath.Join("testdata", fmt.Sprintf("format%d.json", format))
}

// load unpacks a saved home for a new user. Its runs get the present program as their agent.
func load(t *testing.T, format int) *rig.Rig {
	t.Helper()
	data, err := os.ReadFile(archive(format))
	rig.Must(t, err)
	var entries []entry
	rig.Must(t, json.Unmarshal(data, &entries))
	host, err := os.Hostname()
	rig.Must(t, err)
	r := rig.New(t)
	relocate := strings.NewReplacer(savedRoot, r.Root, savedHost, host)
	for _, e := range entries {
		path := filepath.Join(r.Home, e.Path)
		switch name := filepath.Base(path); {
		case strings.HasSuffix(e.Path, "/"):
			rig.Must(t, os.MkdirAll(path, 0o700))
		case name == "fedsub":
			rig.Must(t, os.Symlink(filepath.Join(rig.Bin(t), name), path))
		case name == "env":
			rig.Must(t, os.WriteFile(path, []byte(strings.Join(r.Env, "\x00")), 0o600))
		case name == "run.json":
			rig.Must(t, os.WriteFile(path, []byte(relocate.Replace(e.Text)), 0o600))
		default:
			rig.Must(t, os.WriteFile(path, append(e.Data, e.Text...), 0o600))
		}
	}
	// Local workers start only on the host that a run's state names. Its old jobs stay where they were.
	states, _ := filepath.Glob(filepath.Join(r.Home, "runs", "*", "state"))
	for _, dir := range states {
		_, err := store.NewCell[map[string]json.RawMessage](sys.Real(), dir).Update(func(state *map[string]json.RawMessage) (err error) {
			(*state)["host"], err = json.Marshal(host)
			return err
		})
		rig.Must(t, err)
	}
	return r
}

func TestSavedHomes(t *testing.T) {
	if *saving {
		save(t)
	}
	for format := 1; format <= store.HomeFormat; format++ {
		for name, check := range map[string]func(*testing.T, *rig.Rig){
			"opens": opens, "extends": extends, "retries": retries, "continues": continues,
		} {
			t.Run(fmt.Sprintf("format %d %s", format, name), func(t *testing.T) {
				t.Parallel()
				check(t, load(t, format))
			})
		}
	}
}

func opens(t *testing.T, r *rig.Rig) {
	list := r.Expect(0, "list").Stdout
	for name, want := range map[string]string{"ended": "finished 3", "failed": "errored 0", "unfinished": "running 2"} {
		status := r.Status(name)
		if got := fmt.Sprint(status.State, " ", status.Round); got != want || !strings.Contains(list, status.ID) {
			t.Errorf("%s is %s, not %s, or is missing from:\n%s", status.ID, got, want, list)
		}
	}
	r.CheckModel(r.Status("ended"), toy.Everyone(2, 3))
	for command, want := range map[string]string{"events": "round 1/3", "logs": "round 3 client 1"} {
		if got := r.Expect(0, command, "ended").Stdout; !strings.Contains(got, want) {
			t.Errorf("%s lacks %q:\n%s", command, want, got)
		}
	}
}

func extends(_ *testing.T, r *rig.Rig) {
	r.Expect(0, "resume", "ended", "--rounds", "5")
	r.CheckModel(r.Wait(0, "ended"), toy.Everyone(2, 5))
}

func retries(t *testing.T, r *rig.Rig) {
	r.Write("mended", "")
	r.Expect(0, "resume", "failed")
	r.Wait(0, "failed")
	if got := r.Read("stages"); got != "second\n" {
		t.Errorf("the stages that ran are %q, not the second alone", got)
	}
}

func continues(t *testing.T, r *rig.Rig) {
	status := r.Wait(0, "unfinished")
	got, err := toy.Read(status.Model)
	rig.Must(t, err)
	want, err := toy.Read(r.Wait(0, r.Submit(unfinishedSpec)).Model)
	rig.Must(t, err)
	if diff := cmp.Diff(want, got); diff != "" || status.Epoch != 0 {
		t.Errorf("the model in epoch %d (-undisturbed +continued):\n%s", status.Epoch, diff)
	}
	for _, w := range status.Workers {
		log := ""
		for _, a := range w.Attempts[1:] {
			log += r.Read(a.Log)
		}
		if first := fmt.Sprintf("round %d client %d\n", 4-w.Rank, w.Rank); !strings.HasPrefix(log, first) {
			t.Errorf("%s went on with %q, not with %q", w, log, first)
		}
	}
}
