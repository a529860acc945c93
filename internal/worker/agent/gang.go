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

type peer struct {
	record.WorkerID
	Host string `json:"host"`
}

// gather waits until every member of the gang has started, and returns the variables that tell
// the command of them. The first member does the counting for all.
func (a *Agent) gather() (map[string]string, error) {
	job := a.look().Job(a.Job)
	if job == nil {
		return nil, context.Cause(a.stopped)
	}
	ids := job.Workers()
	if ids[0] == a.ID {
		if err := a.rollCall(ids); err != nil {
			return nil, err
		}
	}
	complete := func(s *record.State) bool { job = s.Job(a.Job); return job != nil && job.Peers != nil }
	if !a.await(a.Run.Home.Now(), time.Time{}, complete) {
		return nil, context.Cause(a.stopped)
	}
	own, g := slices.Index(ids, a.ID), a.Run.Spec.Group(a.ID.Group)
	var peers []peer
	localRank, localSize := 0, 0
	for i, id := range ids {
		peers = append(peers, peer{id, job.Peers[i]})
		if id.Group == a.ID.Group && job.Peers[i] == job.Peers[own] {
			localSize++
			if i < own {
				localRank++
			}
		}
	}
	if g.Resources.GPUs > 0 && !g.Unbound() {
		localRank, localSize = 0, 1 // it sees only its own GPUs
	}
	master := job.Peers[0]
	if job.Backend == spec.Local {
		master = "127.0.0.1"
	}
	data, _ := json.Marshal(peers)
	path := filepath.Join(a.Run.Scratch(a.ID, a.current().N), "peers.json")
	err := a.persist(a.stopped, "write the list of peers", func() error {
		return errors.Join(a.Run.Home.FS.Remove(path), a.Run.Home.FS.Create(path, data, 0o600))
	})
	return map[string]string{
		"FEDSUB_PEERS": path, "MASTER_ADDR": master, "MASTER_PORT": strconv.Itoa(job.Port),
		"RANK": strconv.Itoa(own), "WORLD_SIZE": strconv.Itoa(len(ids)),
		"LOCAL_RANK": strconv.Itoa(localRank), "LOCAL_WORLD_SIZE": strconv.Itoa(localSize),
	}, err
}

func (a *Agent) rollCall(ids []record.WorkerID) error {
	home := a.Run.Home
	var hosts []string
	for start := home.Now(); len(hosts) < len(ids); {
		if w, err := a.Run.Worker(ids[len(hosts)]).Read(); err == nil && w.Value.In(a.Job).Live() {
			hosts = append(hosts, w.Value.In(a.Job).Host)
		} else {
			a.look()
			if !a.pause(sys.Backoff(home.Now().Sub(start), 5*time.Millisecond)) {
				return context.Cause(a.stopped)
			}
		}
	}
	port := a.FreePort()
	return a.persist(a.stopped, "record the gang's hosts", func() error {
		_, err := a.Run.Change(func(s *record.State) error {
			if job := s.Job(a.Job); job != nil {
				job.Peers, job.Port = hosts, port
			}
			return nil
		})
		return err
	})
}
