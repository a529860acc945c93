package ray

import (
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/raylab"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

func TestSubmitRefusesWhatRayCannotDo(t *testing.T) {
	r := userWithoutTurn(t)
	env := r.Env
	for _, c := range []struct{ spec, variable, want string }{
		{spec: "gang: all", want: "use the backend slurm or local"},
		{spec: "slurm: {partition: gpu}", want: "slurm.partition: Ray takes no options for Slurm"},
		{spec: "container: {image: ubuntu, runtime: pyxis}", want: "pyxis needs Slurm"},
		{spec: "federate: {rounds: 1, pin: {0: [slurm]}}", want: "this run never goes to slurm"},
		{variable: "RAY_ADDRESS=", want: "set ray.address"},
		{variable: "RAY_ADDRESS=auto", want: "RAY_ADDRESS: want the address of Ray's dashboard"},
		{variable: "RAY_ADDRESS=http://me:secret@127.0.0.1:8265", want: "takes no password"},
		{variable: "RAY_ADDRESS=http://127.0.0.1:1", want: "no connection to http://127.0.0.1:1"},
		{variable: "RAY_AUTH_TOKEN=secret", want: "Ray wants a valid token"},
	} {
		r.Env = env
		if c.variable != "" {
			r.Env = append(r.Env, c.variable)
		}
		said := r.Expect(2, "submit", r.Write("job.yaml", "command: 'true'\n"+c.spec)).Stderr
		if !strings.Contains(said, c.want) || strings.Contains(said, "secret") {
			t.Errorf("%s%s: %q lacks %q, or shows a secret", c.spec, c.variable, said, c.want)
		}
	}
	rig.Equal(t, "a home was made", false, r.Exists(r.Home))
}

func TestDryRunShowsTheRequestsAndPassesOverTheSitesSlurmDefaults(t *testing.T) {
	r := userWithoutTurn(t)
	r.Configure("defaults: {slurm: {account: proj7}}")
	spec := r.Write("job.yaml", "{name: dry, backend: ray, command: 'true', count: 2, resources: {gpus: 0.25, memory: 1G}}")
	rig.Mentions(t, r.Expect(0, "submit", spec, "--dry-run").Stdout,
		"job 2, for main.1: Ray would place it", "POST "+raylab.Address+"/api/jobs/", `"entrypoint_num_gpus": 0.25`, `"entrypoint_memory": 1073741824`)
	rig.Equal(t, "Ray's jobs", 0, len(raylab.Jobs(t, "dry")))
}

func TestDoctorTriesTheCluster(t *testing.T) {
	r := user(t)
	rig.Mentions(t, r.Expect(0, "doctor", "--submit").Stdout, "Ray 2.", "sees the state folder and ran the agent")
	r.Configure("ray: {address: 'http://127.0.0.1:1'}")
	rig.Mentions(t, r.Expect(1, "doctor").Stdout, "no connection to http://127.0.0.1:1", "ray job list")
}

// These are the commands of docs/ray.md.
func TestFlagsChooseTheBackend(t *testing.T) {
	r := user(t)
	r.Configure("ray: {poll_interval: 1s}")
	rig.Mentions(t, r.Expect(0, "doctor", "--submit", "--set", "backend=ray").Stdout, "Ray 2.", "sees the state folder and ran the agent")
	r.Write("job.yaml", "command: [echo, hello]")
	r.Expect(0, "submit", "job.yaml", "--backend", "ray", "--wait")
	rig.Equal(t, "the backend", "ray", r.Status("job").Backend)
}
