package batch

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

// image makes a sandbox that borrows this machine's /usr, and holds /inside.
func image(r *rig.Rig) {
	for _, dir := range []string{"usr", "etc", "tmp", "var/tmp", "proc", "sys", "dev"} {
		rig.Must(r.T, os.MkdirAll(r.Path("image/"+dir), 0o755))
	}
	for _, dir := range []string{"bin", "lib", "lib64"} {
		rig.Must(r.T, os.Symlink("usr/"+dir, r.Path("image/"+dir)))
	}
	r.Write("image/inside", "")
	// Every built image has this script, and Apptainer sets the passed variables right after it.
	r.Write("image/.singularity.d/env/99-base.sh", "")
}

func TestApptainer(t *testing.T) {
	testenv.Need(t, "apptainer")
	l := cluster(t)
	// The lab may be in /dev/shm, and Apptainer cannot bind a folder under the /dev that it makes itself.
	root, err := os.MkdirTemp("/tmp", "apptainer-")
	rig.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	r := rig.At(t, root, lab.User(t, 0))
	r.UseCluster(l)
	image(r)
	r.Write("../data/shard", "mounted")
	r.Configure(rig.SlowBeats + "storage: " + filepath.Join(r.Root, "scratch"))
	// With --containall, nothing gets in that fedsub does not pass.
	container := map[string]any{
		"image": "image", "options": []string{"--containall"},
		"mounts": []string{"/usr:/usr:ro", "../data:/data:ro", rig.Bin(t) + ":/tools"},
	}
	s := r.Wait(0, r.Submit(asJSON(map[string]any{
		"count": 2, "retries": 0, "container": container, "env": map[string]string{"OWN": odd},
		"resources": map[string]any{"gpus": 1, "gpu_type": "v100"}, "federate": map[string]any{"rounds": 2, "evaluate": "/tools/toy"},
		"command": `test -e /inside && ! touch /data/new && touch "$FEDSUB_STATE/x" && echo "$CUDA_VISIBLE_DEVICES $(cat /data/shard) $OWN" >seen.$FEDSUB_RANK && /tools/toy`,
	})))
	r.CheckModel(s, toy.Everyone(2, 2))
	rig.Equal(t, "the evaluation", toy.Expect(toy.Everyone(2, 2)...)[0], s.Metrics["first"])
	rig.Equal(t, "what the workers saw", "0 mounted "+odd+"\n1 mounted "+odd+"\n", r.Read("seen.0")+r.Read("seen.1"))
	rig.Equal(t, "text was run", false, r.Exists("ran"))

	// Apptainer passes on a signal that its process group has had already, so a handler may run twice.
	id := r.Submit(asJSON(map[string]any{
		"count": 2, "retries": 0, "gang": "all", "container": container,
		"command": `trap 'echo saved >saved.$RANK; exit' TERM; test -s "$FEDSUB_PEERS" && echo $RANK/$WORLD_SIZE >>up && sleep 600`,
	}))
	awaitLines(r, "up", 2)
	r.Expect(0, "cancel", id)
	rig.Equal(t, "the gang", []string{"0/2", "1/2"}, lines(r, "up"))
	rig.Equal(t, "what the signal did", "saved\nsaved\n", r.Read("saved.0")+r.Read("saved.1"))
}
