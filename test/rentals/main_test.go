// Package rentals tests what a first run with real money would meet: unfit machines, a user's mistakes,
// secrets and the bill. Its rentals are real SSH servers behind a stand-in for vast.ai.
package rentals

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func TestMain(m *testing.M) { rig.Main(m) }

const trivial = "{backend: vast, command: 'true', burst: {budget: 1}}"

func newUser(t *testing.T) *rig.Rig {
	t.Helper()
	box.Need(t)
	t.Parallel()
	return rig.New(t)
}

// until is a shell line that waits for a file.
func until(path string) string { return fmt.Sprintf("until [ -e %s ]; do sleep 0.05; done", path) }

func write(t *testing.T, path, text string) {
	t.Helper()
	rig.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	rig.Must(t, os.WriteFile(path, []byte(text), 0o755))
}

func bans(r *rig.Rig) (bans []rental.Ban) {
	r.T.Helper()
	rig.Must(r.T, json.Unmarshal([]byte(r.Expect(0, "offers", "--json").Stdout), &bans))
	return bans
}

// rentedOffers has the offer of each rental there has been.
func rentedOffers(server *vasttest.Server) (offers []int64) {
	for _, instance := range server.History() {
		offers = append(offers, instance.Offer)
	}
	return offers
}

// imageWithTorch returns the folders of an image that keeps Python where vast's own do. Its torch is a
// stand-in for one that is built for CUDA, and has no kernel for the GPUs of hosts whose names match.
func imageWithTorch(t *testing.T, failingHosts string) map[string]string {
	testenv.Need(t, "/usr/bin/python3")
	dir := t.TempDir()
	write(t, dir+"/bin/python", "#!/bin/sh\nPYTHONPATH=/venv/main/lib exec /usr/bin/python3 -B \"$@\"\n")
	write(t, dir+"/lib/torch.py", fmt.Sprintf(`
import re, socket, unittest.mock
__version__ = "2.4.0"
version = unittest.mock.Mock(cuda="12.4")
cuda = unittest.mock.Mock(device_count=lambda: 1)
def ones(size, device):
    if re.fullmatch(%q, socket.gethostname()):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
    return unittest.mock.MagicMock()
`, failingHosts))
	return map[string]string{"/venv/main": dir}
}
