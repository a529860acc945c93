package compat

import (
	"encoding/json"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

var saving = flag.Bool("save", false, "write the present format's home to testdata first")

// save makes a home with the real program, and writes it to testdata.
func save(t *testing.T) {
	r := rig.New(t)
	r.Configure(rig.Quick + "heartbeat_timeout: 9s\n")
	r.Wait(0, r.Submit(endedSpec))
	r.Wait(3, r.Submit(failedSpec))
	r.Env = append(r.Env, "TOY_BEFORE=[ $FEDSUB_ROUND.$FEDSUB_CLIENT != 3.1 ] || sleep 600")
	id := r.Submit(unfinishedSpec)
	r.Await(id, "one update in round 3", func(*view.Status) bool {
		v, err := r.Open(id).State().Read()
		rig.Must(t, err)
		in, err := round.List(r.Open(id), v.Value.Rounds)
		return err == nil && in.Round == 3 && len(in.Owing()) == 1
	})
	// As in a power cut, no process gets to notice another's end.
	for _, sig := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		for _, pid := range r.Processes() {
			_ = syscall.Kill(pid, sig)
		}
	}
	testenv.Await(t, "the processes to end", func() bool { return len(r.Processes()) == 0 })

	data, err := json.MarshalIndent(pack(t, r), "", " ")
	rig.Must(t, err)
	if strings.Contains(string(data), r.Root) {
		t.Fatal("a path of this machine is left in the home")
	}
	rig.Must(t, os.MkdirAll("testdata", 0o755))
	rig.Must(t, os.WriteFile(archive(store.HomeFormat), append(data, '\n'), 0o644))
}

// pack reads a home, less its programs, its frozen environments and all that tells of this machine.
func pack(t *testing.T, r *rig.Rig) (entries []entry) {
	host, err := os.Hostname()
	rig.Must(t, err)
	// A heartbeat must lie in the past on every machine's clock.
	hosts, years := regexp.MustCompile(`\b`+regexp.QuoteMeta(host)+`\b`), regexp.MustCompile(`"\d{4}(-\d\d-\d\dT)`)
	disguise := func(text string) string {
		return years.ReplaceAllString(hosts.ReplaceAllString(strings.ReplaceAll(text, r.Root, savedRoot), savedHost), `"2024$1`)
	}
	// Cells have checksums, so they are changed as any writer would.
	rig.Must(t, filepath.WalkDir(r.Home, func(path string, d fs.DirEntry, err error) error {
		if heads, _ := filepath.Glob(filepath.Join(path, "head.*")); err == nil && d.IsDir() && len(heads) > 0 {
			_, err = store.NewCell[json.RawMessage](sys.Real(), path).Update(func(value *json.RawMessage) error {
				if len(*value) > 0 {
					*value = json.RawMessage(disguise(string(*value)))
				}
				return nil
			})
		}
		return err
	}))
	rig.Must(t, filepath.WalkDir(r.Home, func(path string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		e := entry{Path: disguise("." + strings.TrimPrefix(path, r.Home))}
		switch text := r.Read(path); {
		case d.IsDir():
			e.Path += "/"
		case d.Name() == "env" || strings.HasPrefix(e.Path, "./bin/"):
		case utf8.ValidString(text) && !strings.Contains(text, "\x00"):
			e.Text = disguise(text)
		default:
			e.Data = []byte(text)
		}
		entries = append(entries, e)
		return nil
	}))
	return entries
}
