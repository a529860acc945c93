package cron

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/spec"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// user is a home beside scripts that stand for Slurm's commands, so that each can be made to fail.
type user struct {
	*app.App
	t   *testing.T
	bin string
}

func newUser(t *testing.T) user {
	root := t.TempDir()
	u := user{t: t, bin: root}
	u.script("sbatch", "echo 7")
	u.script("squeue", "")
	u.script("scontrol", "")
	u.script("scancel", `echo "$@" >>"$HOME/cancelled"`)
	for name, value := range map[string]string{
		"PATH": root, "HOME": root, "XDG_CONFIG_HOME": root, "FEDSUB_HOME": filepath.Join(root, "state"), "FEDSUB_CONFIG": filepath.Join(root, "none"),
		"SLURM_CONF": os.DevNull, "VAST_URL": "http://127.0.0.1:1", "VAST_API_KEY": "",
	} {
		t.Setenv(name, value)
	}
	log := logrus.New()
	log.SetOutput(io.Discard)
	var err error
	u.App, err = app.Open(log, true)
	must(t, err)
	return u
}

func (u user) script(name, body string) {
	must(u.t, os.WriteFile(filepath.Join(u.bin, name), []byte("#!/bin/sh\n"+body+"\n"), 0o700))
}

func (u user) installJob(every time.Duration) error {
	r, err := Plan(u.App, Job, every, spec.SlurmOptions{})
	must(u.t, err)
	return Install(u.t.Context(), u.App, r)
}

func (u user) cancelled() string {
	data, _ := os.ReadFile(filepath.Join(u.bin, "cancelled"))
	return strings.TrimSpace(string(data))
}

func TestAFirstInstallThatFailsLeavesNothing(t *testing.T) {
	u := newUser(t)
	u.script("scontrol", "echo refused >&2; exit 1")
	if err := u.installJob(time.Hour); err == nil {
		t.Fatal("it succeeded though its job was not released")
	}
	if r, err := Read(u.Home.Dir); r != nil || err != nil {
		t.Errorf("the record is %+v, %v", r, err)
	}
	if got := u.cancelled(); !strings.HasSuffix(got, "7") {
		t.Errorf("scancel got %q, not the held job", got)
	}
}

func TestALaterInstallThatFailsLeavesTheEarlierOne(t *testing.T) {
	u := newUser(t)
	must(t, u.installJob(time.Hour))
	u.script("sbatch", "echo 8")
	u.script("scontrol", "echo refused >&2; exit 1")
	if err := u.installJob(2 * time.Hour); err == nil {
		t.Fatal("it succeeded though its job was not released")
	}
	r, err := Read(u.Home.Dir)
	must(t, err)
	current, err := currentJobCell(u.Home).Read()
	must(t, err)
	if r.Every != time.Hour || current.Value.Job != "7" || !strings.HasSuffix(u.cancelled(), "8") {
		t.Errorf("ticks come every %v from job %s, and scancel got %q", r.Every, current.Value.Job, u.cancelled())
	}
}
