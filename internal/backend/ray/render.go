package ray

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/ray/jobsapi"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

const (
	// resourcesKey is where a job's metadata repeats its resources, which Ray's listing leaves out.
	resourcesKey = "fedsub_resources"
	// exitForeignHome is the entrypoint's exit code on a node where the state folder is missing, or is
	// not its user's. An agent that ran as root would leave files that their owner cannot read.
	exitForeignHome = 77
	// gpuTypeShare is what Ray's own tasks ask for of a GPU type, of which each node has 1.
	gpuTypeShare = 0.001
	// recordingTime is what an agent gets beyond stop_grace, to record how its command ended.
	recordingTime = 15 * time.Second
)

// Render returns the request for a job.
func Render(r *store.Run, job *record.Job) (jobsapi.Request, error) {
	if !utf8.ValidString(r.Home.Dir) {
		return jobsapi.Request{}, fmt.Errorf("Ray takes only UTF-8, which %q is not; set FEDSUB_HOME to another folder", r.Home.Dir) //nolint:staticcheck // Ray is a name
	}
	resources := job.Parts[0].Resources(&r.Spec)
	described, err := json.Marshal(resources)
	if err != nil {
		return jobsapi.Request{}, err
	}
	// Ray kills 3 seconds after its SIGTERM unless it is told otherwise.
	killAfter := int(math.Ceil((r.Config.StopGrace.D() + recordingTime).Seconds()))
	request := jobsapi.Request{
		ID: r.Home.JobName(r.ID, job.N), Entrypoint: entrypoint(r, job),
		CPUs: float64(resources.CPUs), GPUs: resources.GPUs, MemoryBytes: int64(resources.MemoryMiB) << 20,
		RuntimeEnv: jobsapi.RuntimeEnv{Variables: map[string]string{"RAY_JOB_STOP_WAIT_TIME_S": strconv.Itoa(killAfter)}},
		Metadata:   map[string]string{resourcesKey: string(described)},
	}
	if resources.GPUType != "" {
		request.Resources = map[string]float64{jobsapi.GPUTypePrefix + resources.GPUType: gpuTypeShare}
	}
	return request, nil
}

// entrypoint is the shell line that starts a job's agent. The user's command and variables are no
// part of it: the agent reads them from the run's files.
func entrypoint(r *store.Run, job *record.Job) string {
	var words []string
	for _, word := range backend.AgentArgv(r, job) {
		words = append(words, quote(word))
	}
	return fmt.Sprintf("test -O %s || exit %d; exec %s >>%s 2>&1",
		quote(r.Home.Dir), exitForeignHome, strings.Join(words, " "), quote(r.JobLog(job.N)))
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
