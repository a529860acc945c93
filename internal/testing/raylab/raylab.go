// Package raylab gives a package's tests one real Ray cluster to share.
//
// Ray probes outside addresses to learn where it runs. So the whole test program runs in namespaces
// of its own, with loopback as its only network, and everything in them dies with it.
//
// The cluster is one node that claims 32 CPUs, 16 GiB and 4 GPUs of type A100. It asks for Token,
// and gives up on a pending job after QueueSeconds.
package raylab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/backend/ray/jobsapi"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// What tests may count on.
const (
	Address      = "http://127.0.0.1:8265"
	Token        = "the-token-of-the-ray-lab"
	QueueSeconds = 45
)

// dirVariable names the cluster's folder, and is set only inside the namespaces.
const dirVariable = "FEDSUB_TEST_RAY_DIR"

// Client reaches the cluster once Need has returned.
var Client = jobsapi.Client{Address: Address, Token: Token}

// Isolate comes first in TestMain. Where it can, it runs the test program again inside the
// namespaces and exits with its code. It returns in that program, or where Need will end every test.
func Isolate() {
	if os.Getenv(dirVariable) != "" || isolate("true").Run() != nil {
		return
	}
	dir, err := os.MkdirTemp("", "ray") // short, since Ray puts sockets in it
	if err != nil {
		return
	}
	runtime.LockOSThread() // they die with the thread that starts them
	tests := isolate(os.Args...)
	tests.Stdout, tests.Stderr, tests.Env = os.Stdout, os.Stderr, append(os.Environ(), dirVariable+"="+dir)
	err = tests.Run()
	_ = os.RemoveAll(dir)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func isolate(argv ...string) *exec.Cmd {
	// The shell stays as process 1, to reap orphans. Slurm resolves no address on a machine that has only 127.0.0.1.
	const script = `ip link set lo up && ip address add 127.0.0.2/8 dev lo && "$@"; exit`
	args := []string{"--pdeathsig", "KILL", "unshare", "--net", "--pid", "--mount-proc", "--kill-child", "--fork", "sh", "-c", script, "sh"}
	return exec.Command("setpriv", append(args, argv...)...)
}

var started = sync.OnceValue(start)

// Need starts the cluster, unless it runs already, or ends the test.
func Need(t testing.TB) {
	t.Helper()
	NeedIsolation(t)
	if err := started(); err != nil {
		t.Fatalf("start Ray: %v", err)
	}
}

// NeedIsolation ends a test that starts Ray by itself, unless Ray is there and loopback is the only network.
func NeedIsolation(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("starts Ray")
	}
	testenv.Need(t, "ray")
	if os.Getenv(dirVariable) == "" || !onlyLoopback() {
		testenv.Missing(t, "needs unshare, ip and the right to create namespaces, and raylab.Isolate in its TestMain")
	}
}

func onlyLoopback() bool {
	interfaces, err := net.Interfaces()
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 {
			return false
		}
	}
	return err == nil
}

// Command returns one of Ray's own commands, set up for this cluster.
func Command(args ...string) *exec.Cmd {
	cmd := exec.Command("ray", args...)
	cmd.Env = append(Tuning(),
		"PATH="+os.Getenv("PATH"), "HOME="+os.Getenv(dirVariable), "LANG=C.UTF-8", "FROM_THE_NODE=yes",
		"RAY_AUTH_MODE=token", "RAY_AUTH_TOKEN="+Token, fmt.Sprint("RAY_JOB_START_TIMEOUT_SECONDS=", QueueSeconds))
	return cmd
}

// Tuning returns the variables that fit Ray to a small and busy machine, and turn its telemetry off.
func Tuning() []string {
	return []string{
		"RAY_USAGE_STATS_ENABLED=0",
		// On a busy machine Ray's parts take longer to start than it allows them.
		"RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT=240", "RAY_agent_register_timeout_ms=240000",
		"RAY_DASHBOARD_STARTUP_TIMEOUT_S=240", "RAY_worker_register_timeout_seconds=240", "RAY_health_check_failure_threshold=60",
		// It would also start only one job for each real core at a time, and at a low priority.
		"RAY_worker_maximum_startup_concurrency=16", "RAY_worker_niceness=0",
		// Ray would start a Python process for each CPU, and kill jobs when other tests use much memory.
		"RAY_enable_worker_prestart=0", "RAY_prestart_worker_first_driver=0", "RAY_memory_monitor_refresh_ms=0",
	}
}

func start() error {
	dir := os.Getenv(dirVariable)
	log, err := os.Create(filepath.Join(dir, "start.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	head := Command("start", "--head", "--node-ip-address=127.0.0.1", "--disable-usage-stats", "--temp-dir="+dir,
		"--num-cpus=32", "--num-gpus=4", "--memory=17179869184", "--object-store-memory=80000000", `--resources={"accelerator_type:A100": 1}`)
	head.Stdout, head.Stderr = log, log
	err = head.Run()
	if err == nil {
		err = awaitJobs()
	}
	if err != nil {
		said, _ := os.ReadFile(log.Name())
		return fmt.Errorf("%w\n%s", err, said)
	}
	return nil
}

// awaitJobs waits until Ray takes jobs, which is later than it answers.
func awaitJobs() error {
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Minute)
	defer cancel()
	for {
		err := Client.Submit(ctx, jobsapi.Request{ID: "first", Entrypoint: "true"})
		if err == nil || errors.Is(err, jobsapi.ErrNotSent) || ctx.Err() != nil {
			return err
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// Jobs lists the jobs whose ids begin so.
func Jobs(t testing.TB, prefix string) (found []jobsapi.Job) {
	t.Helper()
	jobs, err := Client.Jobs(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for _, job := range jobs {
		if strings.HasPrefix(job.ID, prefix) {
			found = append(found, job)
		}
	}
	return found
}
