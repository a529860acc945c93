//go:build linux

package survive

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

func TestAFailedPrologIsNoScancel(t *testing.T) {
	parallel(t)
	prolog := filepath.Join(t.TempDir(), "prolog")
	rig.Must(t, os.WriteFile(prolog, []byte("#!/bin/sh\n[ \"$SLURMD_NODENAME\" != a1 ]\n"), 0o755))
	s := newSite(t, patient, "Prolog="+prolog)
	s.id = s.Submit("command: 'true'\nretries: 0\nslurm: {nodelist: 'a[1-2]', placement: pack}\n")
	worker := s.Wait(0, s.id).Workers[0]
	checkCauses(t, worker, record.Done)
	events := s.Expect(0, "events", s.id).Stdout
	if last(worker).Host != "a2" || !strings.Contains(events, "could not be launched on a1") {
		t.Errorf("it ran on %s after:\n%s", last(worker).Host, events)
	}
}
