package agent

import (
	"context"
	"encoding/json"
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/sys"
)

// peer is an entry of the file that FEDSUB_PEERS names.
type peer struct {
	record.WorkerID
	Host string `json:"host"`
}

// awaitGang waits until every member of the gang has started, and returns the variables that tell
// the command of them. The first member finds their hosts, and records them for the others.
func (a *Agent) awaitGang() (map[string]string, error) {
	job := a.readState().Job(a.Job)
	if job == nil {
		return nil, context.Cause(a.untilHalted)
	}
	if job.FirstWorker() == a.ID {
		if err := a.recordGangHosts(job.Workers()); err != nil {
			return nil, err
		}
	}
	hostsRecorded := func(s *record.State) bool {
		job = s.Job(a.Job)
		return job != nil && job.Peers != nil
	}
	if !a.awaitState(a.now(), time.Time{}, hostsRecorded) {
		return nil, context.Cause(a.untilHalted)
	}
	path := filepath.Join(a.scratch(), "peers.json")
	data, _ := json.Marshal(peersOf(job)) // strings and numbers always encode
	err := a.retry(a.untilHalted, "write the list of peers", func() error {
		return errors.Join(a.Run.Home.FS.Remove(path), a.Run.Home.FS.Create(path, data, 0o600))
	})
	return gangVariables(job, a.group(), a.ID, path), err
}

func (a *Agent) recordGangHosts(members []record.WorkerID) error {
	var hosts []string
	start := a.now()
	for _, id := range members {
		host, started := a.awaitMember(id, start)
		if !started {
			return context.Cause(a.untilHalted)
		}
		hosts = append(hosts, host)
	}
	port := a.FreePort()
	return a.retry(a.untilHalted, "record the gang's hosts", func() error {
		return a.changeState(func(s *record.State) {
			if job := s.Job(a.Job); job != nil {
				job.Peers, job.Port = hosts, port
			}
		})
	})
}

// awaitMember waits until a member has a live attempt in this job, or the agent is halted.
func (a *Agent) awaitMember(id record.WorkerID, start time.Time) (host string, started bool) {
	for {
		w, err := a.Run.Worker(id).Read()
		if err == nil && w.Value.In(a.Job).Live() {
			return w.Value.In(a.Job).Host, true
		}
		a.readState()
		if !a.sleep(sys.Backoff(a.since(start), 5*time.Millisecond)) {
			return "", false
		}
	}
}

// peersOf lists the members of a job whose hosts are on record.
func peersOf(job *record.Job) []peer {
	var peers []peer
	for i, id := range job.Workers() {
		peers = append(peers, peer{id, job.Peers[i]})
	}
	return peers
}

// gangVariables returns what the member id, of that group, needs to find the others, in the names
// that torch.distributed reads.
func gangVariables(job *record.Job, group *spec.Group, id record.WorkerID, peersFile string) map[string]string {
	peers := peersOf(job)
	rank := slices.Index(job.Workers(), id)
	own := peers[rank]

	// LOCAL_RANK picks a GPU, so a member that sees only its own GPUs counts as alone on its host.
	seesOnlyOwnGPUs := group.Resources.GPUs > 0 && !group.Unbound()
	local := []peer{own}
	if !seesOnlyOwnGPUs {
		local = slices.DeleteFunc(slices.Clone(peers), func(p peer) bool { return p.Group != own.Group || p.Host != own.Host })
	}
	master := peers[0].Host
	if job.Kind().BoundToHost {
		master = "127.0.0.1"
	}
	return map[string]string{
		"FEDSUB_PEERS":     peersFile,
		"MASTER_ADDR":      master,
		"MASTER_PORT":      strconv.Itoa(job.Port),
		"RANK":             strconv.Itoa(rank),
		"WORLD_SIZE":       strconv.Itoa(len(peers)),
		"LOCAL_RANK":       strconv.Itoa(slices.Index(local, own)),
		"LOCAL_WORLD_SIZE": strconv.Itoa(len(local)),
	}
}
