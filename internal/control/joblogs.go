package control

import (
	"bufio"
	"regexp"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// wrongArchitecture matches what srun and shells say of a program for another kind of machine.
var wrongArchitecture = regexp.MustCompile(`Exec format error`)

// logsMatching says, by job number, whether a job's log has a match.
func logsMatching(r *store.Run, jobs []*record.Job, pattern *regexp.Regexp) map[int]bool {
	matching := map[int]bool{}
	for _, job := range jobs {
		log, err := sys.OpenFile(r.Home.FS, r.LogOf(job))
		if err != nil {
			continue // the job then counts as lost, which spends no retry
		}
		matching[job.N] = pattern.MatchReader(bufio.NewReader(log))
		_ = log.Close()
	}
	return matching
}
