package command

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rerunUnprivileged runs the test again as another user, which is how clusters run Apptainer.
func rerunUnprivileged(t *testing.T) {
	user := lab.User(t, 0)
	dir, err := os.MkdirTemp("/tmp", "container")
	must(t, err)
	defer os.RemoveAll(dir)
	must(t, os.Chmod(dir, 0o777))
	self, err := os.Executable()
	must(t, err)
	must(t, exec.Command("install", "-m", "755", self, dir+"/test").Run())
	cmd := exec.Command(dir+"/test", "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: user}
	cmd.Env = append(os.Environ(), "HOME="+dir, "TMPDIR="+dir, "GOCOVERDIR="+dir)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if strings.Contains(string(out), "--- SKIP") {
		t.Skipf("%s", out)
	}
}

// contained puts the command in an image that borrows this machine's /usr, and sets IMAGE=own.
// With --containall it sees no other file or variable that fedsub does not pass.
func contained(t *testing.T, b *bench) *bench {
	image := t.TempDir()
	for _, dir := range []string{"usr", "etc", "tmp", "var/tmp", "proc", "sys", "dev", ".singularity.d/env"} {
		must(t, os.MkdirAll(filepath.Join(image, dir), 0o755))
	}
	for _, dir := range []string{"bin", "lib", "lib64"} {
		must(t, os.Symlink("usr/"+dir, filepath.Join(image, dir)))
	}
	must(t, os.WriteFile(image+"/.singularity.d/env/90-environment.sh", []byte("export IMAGE=own A=own\n"), 0o755))
	// Every built image has this script, and Apptainer sets the passed variables right after it.
	must(t, os.WriteFile(image+"/.singularity.d/env/99-base.sh", nil, 0o755))
	b.Container = &spec.Container{Runtime: "auto", Image: image, Mounts: []string{"/usr:/usr:ro"}, Options: []string{"--containall"}}
	b.Env = append(b.Env, "HOME="+t.TempDir())
	return b
}

func TestApptainer(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "apptainer", "singularity")
	if os.Geteuid() == 0 {
		rerunUnprivileged(t)
		return
	}

	t.Run("odd text", func(t *testing.T) {
		const show = `printf '%s|' "$A" "$FEDSUB_X" "$CUDA_VISIBLE_DEVICES" "$IMAGE" "$(pwd)" "$(cat "$FEDSUB_X/file")"`
		for _, command := range []spec.Command{sh(show + ` ` + quote(oddText)), list("sh", "-c", show+` "$1"`, "sh", oddText)} {
			b := contained(t, newBench(t, command))
			own := filepath.Join(t.TempDir(), oddText+":x")
			b.Workdir, b.Mounts, b.GPUs = filepath.Join(b.Workdir, oddText+":x"), []string{own}, true
			must(t, os.Mkdir(b.Workdir, 0o755))
			must(t, os.Mkdir(own, 0o755))
			must(t, os.WriteFile(own+"/file", []byte("mounted"), 0o644))
			b.Env, b.Forward = append(b.Env, "A="+oddText+"\n", "IMAGE=host", "CUDA_VISIBLE_DEVICES=2,3"), []string{"A"}
			out := b.runner().Run(t.Context(), map[string]string{"FEDSUB_X": own})
			b.expect(out, "", strings.Join([]string{oddText + "\n", own, "2,3", "own", b.Workdir, "mounted", oddText, ""}, "|"))
			if _, err := os.Stat(b.Workdir + "/ran"); err == nil {
				t.Error("text was run")
			}
		}
	})

	t.Run("setup loads the runtime", func(t *testing.T) {
		b := contained(t, newBench(t, sh("[[ -f /data/log ]] && echo $IMAGE; touch /data/new || exit 6")))
		b.Container.Mounts = append(b.Container.Mounts, b.Workdir+":/data:ro")
		b.Env = append(b.Env, "PATH=/absent")
		b.expect(b.run(), "apptainer or singularity was not found on PATH; load it in setup", "")
		b.Setup.Setup = "PATH=" + quote(os.Getenv("PATH"))
		for _, runtime := range []string{"auto", "singularity"} {
			b.write("log", "", 0o644)
			b.Container.Runtime = runtime
			b.expect(b.run(), "exited with code 6", "own\n")
		}
	})

	t.Run("signals", func(t *testing.T) {
		for _, options := range [][]string{nil, {"--containall"}} {
			b := contained(t, newBench(t, sh("sh -c "+quote("trap 'echo warned' USR1; trap 'echo saved; exit' TERM; echo ready; "+idle)+"; true")))
			b.Container.Options = options
			r := b.runner()
			ctx, stop := context.WithCancel(t.Context())
			ended := b.background(ctx, r, nil)
			r.Warn()
			testenv.Await(t, "the warning", func() bool { return strings.Contains(b.log(), "warned") || len(ended) > 0 })
			stop()
			b.expect(<-ended, "was stopped", "saved")
		}
	})

	t.Run("resident", func(t *testing.T) {
		b := contained(t, resident(t, "for task in fedsub.rounds(model):\n    model['w'] += 1\n    task.submit()"))
		prefix, err := exec.Command(b.Command.Argv[0], "-c", "import sys; print(sys.prefix, sys.base_prefix)").Output()
		must(t, err)
		b.Container.Mounts = append(b.Container.Mounts, strings.Fields(string(prefix))...)
		r := b.runner()
		for round := 1; round <= 2; round++ {
			b.expect(r.Run(t.Context(), b.task(round)), "", "")
		}
		b.expectModel(2, "[12 22]")
	})
}

func TestMountsThatCannotWork(t *testing.T) {
	t.Setenv("SLURM_JOB_ID", "7")
	t.Setenv("SLURMD_NODENAME", "a1")
	for _, c := range []struct{ runtime, mount, want string }{
		{"auto", "/a\nb", "cannot mount"},
		{"auto", "/a:b", "write /source"},
		{"auto", "/a:/b:fast", "write /source"},
		{"pyxis", "/a,b", "cannot mount"},
	} {
		b := newBench(t, sh("true"))
		b.Container = &spec.Container{Runtime: c.runtime, Image: "i", Mounts: []string{c.mount}}
		b.expect(b.run(), c.want, "")
	}
}

func TestPyxisArguments(t *testing.T) {
	s := Setup{
		Command: list("python", "a b"), Workdir: "/work", Mounts: []string{"/run"},
		Container: &spec.Container{Runtime: "pyxis", Image: "torch.sqsh", Mounts: []string{"/d:/data:ro"}, Options: []string{"--container-writable"}},
	}
	env := environment{"FEDSUB_RANK": "1", "CUDA_VISIBLE_DEVICES": "2", "OTHER": "x"}
	t.Setenv("SLURM_JOB_ID", "")
	if _, _, err := contain(s, env); err == nil || !strings.Contains(err.Error(), "inside a Slurm job") {
		t.Errorf("outside a job: %v", err)
	}
	t.Setenv("SLURM_JOB_ID", "7")
	t.Setenv("SLURMD_NODENAME", "a1")
	programs, args, err := contain(s, env)
	must(t, err)
	want := []string{
		"srun", "--jobid=7", "--overlap", "--ntasks=1", "--nodes=1", "-w", "a1", "--export=ALL", "--container-image=torch.sqsh",
		"--container-mounts=/d:/data:ro,/run:/run,/work:/work", "--container-workdir=/work",
		"--container-env=CUDA_VISIBLE_DEVICES,FEDSUB_RANK", "--container-writable", "env", "CUDA_VISIBLE_DEVICES=2", "python", "a b",
	}
	if diff := cmp.Diff(want, append(programs, args...)); diff != "" {
		t.Error(diff)
	}
}
