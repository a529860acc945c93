package ferry

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// bootLogTimeout is a little more than a provider takes to fetch a log from a host that answers.
const bootLogTimeout = 25 * time.Second

// keepBootLog saves the provider's log of a rental that has failed to boot, and adds its last line to the
// reason for the job's end. The rental is destroyed whether or not that works.
func (f *Ferry) keepBootLog(ctx context.Context) {
	job := f.Job()
	if f.BootLog == nil || !job.Faulty() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, bootLogTimeout)
	defer cancel()
	hasRun := !job.Running.IsZero()
	log, err := f.BootLog(ctx, job.ID, hasRun)
	if err != nil {
		f.Agent.Log.WithError(err).Warn("cannot get the log of the failed boot")
		return
	}
	secrets, _ := f.run.PresentSecrets()
	for name, value := range secrets {
		log = strings.ReplaceAll(log, value, "[secret "+name+"]")
	}
	log = strings.TrimSpace(log)
	path := f.run.JobPath(job.N, "boot.log")
	if log == "" || store.Publish(f.run.Home.System, path, []byte(log+"\n")) != nil {
		return
	}
	note := fmt.Sprintf("%s's log of it is in %s", job.Kind().Service, path)
	if lastLine := Sanitize(log[strings.LastIndex(log, "\n")+1:]); !strings.Contains(job.Stop, lastLine) {
		note += ", and ends: " + lastLine
	}
	_ = f.changeJob(func(_ *record.State, job *record.Job) { job.Stop += " (" + note + ")" })
}
