// Package frameworks runs real Lightning, torchrun, Open MPI and Ray in workers on Slurm.
package frameworks

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/raylab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	raylab.Isolate()
	rig.Main(m)
}

// user returns one whose project has the files of a folder.
func user(t *testing.T, l *lab.Lab, folder string) *rig.Rig {
	r := rig.OnLab(t, l, lab.User(t, 0))
	rig.Must(t, os.CopyFS(r.Dir, os.DirFS(folder)))
	r.Env = append(r.Env, "OMP_NUM_THREADS=1", "GLOO_SOCKET_IFNAME=lo", "USER=nobody")
	return r
}

// layout is a spec, and what its processes note in the files seen.WORKER.PROCESS.
type layout struct {
	name, spec string
	want       map[string]string
}

func checkLayouts(t *testing.T, env []string, layouts []layout) {
	l := lab.Start(t)
	for _, c := range layouts {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := user(t, l, "testdata")
			r.Env = append(r.Env, env...)
			r.Wait(0, r.Submit("retries: 0\n"+c.spec))
			paths, err := filepath.Glob(r.Path("seen.*"))
			rig.Must(t, err)
			got := map[string]string{}
			for _, path := range paths {
				got[strings.TrimPrefix(filepath.Base(path), "seen.")] = r.Read(path)
			}
			rig.Equal(t, "what the processes saw", c.want, got)
		})
	}
}

// The points are 2 and 6. A lone process steps to the first, and two step to their mean.
func TestLightning(t *testing.T) {
	testenv.Python(t, "lightning")
	checkLayouts(t, nil, []layout{
		{"two workers", "count: 2\nslurm: {constraint: ib, exclude: a2}\ncommand: python3 train.py 1 1",
			map[string]string{"0.0": "a1: world 1, weight 2", "1.0": "a1: world 1, weight 2"}},
		{"two devices", "resources: {cpus: 2}\nslurm: {nodelist: a1}\ncommand: python3 train.py 2 1",
			map[string]string{"0.0": "a1: world 2, weight 4", "0.1": "a1: world 2, weight 4"}},
		{"two nodes", "resources: {nodes: 2}\nslurm: {constraint: ib}\ncommand: srun python3 train.py 1 2",
			map[string]string{"0.0": "a1: world 2, weight 4", "0.1": "a2: world 2, weight 4"}},
	})
}

func TestOpenMPI(t *testing.T) {
	testenv.Need(t, "mpirun", "python3")
	onLoopback := []string{
		"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,tcp", "OMPI_MCA_btl_tcp_if_include=lo", "OMPI_MCA_oob_tcp_if_include=lo",
		"OMPI_MCA_hwloc_base_binding_policy=none", "OMPI_MCA_mpi_yield_when_idle=1", "HWLOC_COMPONENTS=-gl,-opencl",
	}
	const setup = "setup: export TMPDIR=$FEDSUB_STATE\n"
	checkLayouts(t, onLoopback, []layout{
		{"alone", setup + "slurm: {nodelist: a1}\ncommand: python3 sum.py", map[string]string{"0.0": "a1: world 1, sum 1"}},
		{"two nodes", setup + "resources: {nodes: 2, cpus: 2, tasks_per_node: 2}\nslurm: {constraint: ib}\ncommand: mpirun python3 sum.py",
			map[string]string{"0.0": "a1: world 4, sum 10", "0.1": "a1: world 4, sum 10", "0.2": "a2: world 4, sum 10", "0.3": "a2: world 4, sum 10"}},
	})
}

func TestRayInsideAnAllocation(t *testing.T) {
	raylab.NeedIsolation(t)
	l := lab.Start(t)
	r := user(t, l, "../../../examples/ray")
	ray, err := exec.LookPath("ray")
	rig.Must(t, err)
	sockets, err := os.MkdirTemp("/tmp", "ray") // the rig's path may be too long for a socket
	rig.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(sockets) })
	rig.Must(t, os.Chmod(sockets, 0o777))
	r.Env = append(r.Env, raylab.Tuning()...)
	r.Env = append(r.Env, "PATH="+filepath.Dir(ray)+":"+os.Getenv("PATH"), "RAY_TMPDIR="+sockets)
	id := strings.TrimSpace(r.Expect(0, "submit", "ray.yaml").Stdout)
	attempt := r.Wait(0, id).Workers[0].Attempts[0]
	rig.Mentions(t, r.Read(attempt.Log), "332833500 from 2 nodes")
	testenv.Await(t, "the job to complete", func() bool {
		return l.Run(t, "squeue", "-h", "-t", "all", "-o", "%T", "-j", attempt.ID) == "COMPLETED"
	})
	testenv.Await(t, "the end of Ray's processes", func() bool { return len(r.Processes()) == 0 })
}

func TestRoundsBetweenWorkersOnTwoNodes(t *testing.T) {
	testenv.Python(t, "torch")
	l := lab.Start(t)
	// Only the first node's processes can reach the agent on a real cluster, but the lab's nodes share a network.
	const cutOff = `sh -c '[ $SLURM_NODEID = 0 ] || export FEDSUB_AGENT=@elsewhere; exec "$@"' sh `
	const asTasks = `command=srun ` + cutOff + `sh -c 'RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS python3 ddp.py'`
	for name, c := range map[string]struct {
		processes int
		flags     []string
	}{
		"torchrun": {processes: 4},
		"srun":     {2, []string{"--count=1", "--set", "federate.clients=2", "--set", asTasks}},
	} {
		t.Run(name, func(t *testing.T) {
			r := user(t, l, "../../../examples/nodes")
			spec := strings.Replace(r.Read("ddp.yaml"), "srun torchrun", "srun "+cutOff+"torchrun", 1)
			status := r.Wait(0, r.Submit(spec+"retries: 0\n", c.flags...))

			// The model is one tensor, with which its file ends.
			var got [2]float32
			file := []byte(r.Read(status.Model))
			rig.Must(t, binary.Read(bytes.NewReader(file[len(file)-8:]), binary.LittleEndian, &got))
			rig.Equal(t, "the slope and the intercept", fitLine(c.processes), got, cmpopts.EquateApprox(0, 1e-5))
			for _, worker := range status.Workers {
				rig.Equal(t, "the attempts", 1, len(worker.Attempts))
				for rank := range c.processes {
					rig.Mentions(t, r.Read(worker.Attempts[0].Log), fmt.Sprintf("process %d of %d is done", rank, c.processes))
				}
			}
		})
	}
}

// fitLine is the example's training as a plain loop.
func fitLine(processes int) (global [2]float32) {
	const rounds, clients, steps, rate = 3, 2, 3, 0.3
	size := float32(processes)
	for range rounds {
		var mean [2]float32
		for client := range clients {
			line := global
			for range steps {
				before := line
				for rank := range processes {
					x := float32(client-1) + float32(rank)/size
					miss := before[0]*x + before[1] - (3*x + 1)
					line[0] -= rate * 2 * miss * x / size
					line[1] -= rate * 2 * miss / size
				}
			}
			mean[0] += line[0] / clients
			mean[1] += line[1] / clients
		}
		global = mean
	}
	return global
}
