package shell

import (
	"os"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/shelltest"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestAShellInApptainer(t *testing.T) {
	testenv.Need(t, "apptainer")
	t.Parallel()
	// Apptainer cannot bind a folder under /dev, where TMPDIR may be.
	root, err := os.MkdirTemp("/tmp", "apptainer-")
	rig.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	r := rig.At(t, root, lab.User(t, 0))
	// The image borrows this machine's /usr.
	for _, dir := range []string{"usr", "etc", "tmp", "var/tmp", "proc", "sys", "dev"} {
		rig.Must(t, os.MkdirAll(r.Path("image/"+dir), 0o755))
	}
	for _, dir := range []string{"bin", "lib", "lib64"} {
		rig.Must(t, os.Symlink("usr/"+dir, r.Path("image/"+dir)))
	}
	r.Write("image/inside", "in the image")
	r.Write("image/.singularity.d/env/99-base.sh", "")
	id := shelltest.Start(r, map[string]any{"container": map[string]any{"image": "image", "mounts": []string{"/usr:/usr:ro"}}})

	s := shelltest.Worker{Rig: r, ID: id}.OpenTerminal(t)
	s.Await(`\(main\.0\) `)
	s.Type("echo $(cat /inside) $FROM_SETUP $(stty size); exit 4\r")
	s.Await("in the image yes 24 80")
	rig.Equal(t, "the shell's status", 4, s.Wait())
}
