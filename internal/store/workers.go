package store

import (
	"errors"
	"io/fs"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/internal/record"
)

// Worker is the cell that says who owns a rank. In a group with slots it is made when the rank first
// starts, and until then reads as a worker without attempts.
func (r *Run) Worker(id record.WorkerID) Cell[record.Worker] {
	cell := NewCell[record.Worker](r.Home.System, r.Path("workers", id.String()))
	cell.run = r.ID
	cell.madeOnWrite = r.hasCellsOnDemand(id.Group)
	return cell
}

func (r *Run) hasCellsOnDemand(group string) bool {
	g := r.Spec.Group(group)
	return g != nil && (g.Slots || g.Script != nil)
}

// WorkersWithCells lists the workers that have a cell, by group and rank. The others have never started.
func (r *Run) WorkersWithCells() ([]record.WorkerID, error) {
	var ids []record.WorkerID
	var made map[record.WorkerID]bool
	for _, g := range r.Spec.Groups {
		onDemand := r.hasCellsOnDemand(g.Name)
		if onDemand && made == nil {
			var err error
			made, err = r.listCells()
			if err != nil {
				return nil, err
			}
		}
		for rank := range g.Count {
			if id := (record.WorkerID{Group: g.Name, Rank: rank}); !onDemand || made[id] {
				ids = append(ids, id)
			}
		}
	}
	return ids, nil
}

func (r *Run) listCells() (map[record.WorkerID]bool, error) {
	names, err := r.ListPackable("workers")
	made := make(map[record.WorkerID]bool, len(names))
	for _, name := range names {
		dot := strings.LastIndexByte(name, '.')
		if rank, err := strconv.Atoi(name[dot+1:]); err == nil && dot > 0 {
			made[record.WorkerID{Group: name[:dot], Rank: rank}] = true
		}
	}
	return made, err
}

// HasCell reports whether a worker's cell has been made. A "no" may be stale.
func (r *Run) HasCell(id record.WorkerID) (bool, error) {
	_, err := r.Home.FS.List(r.Worker(id).dir)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// ReadWorkers reads every worker of the run. Its values must not be changed.
func (r *Run) ReadWorkers() (record.Workers, error) {
	ids, err := r.WorkersWithCells()
	if err != nil {
		return nil, err
	}
	workers := r.UnstartedWorkers()
	for _, id := range ids {
		workers[id], err = r.readWorker(id)
		if err != nil {
			return nil, err
		}
	}
	return workers, nil
}

// ReadDroppedTrainers reads the workers of the federated group whose ranks lie beyond its present count.
func (r *Run) ReadDroppedTrainers() (record.Workers, error) {
	dropped := record.Workers{}
	if r.Revision == "" || r.Spec.Federate == nil {
		return dropped, nil
	}
	g := r.Spec.Group(r.Spec.Federate.Group)
	made, err := r.listCells()
	for id := (record.WorkerID{Group: g.Name, Rank: g.Count}); err == nil && made[id]; id.Rank++ {
		dropped[id], err = r.readWorker(id)
	}
	if err != nil {
		return nil, err
	}
	return dropped, nil
}

// readWorker reads a finished rank of a large group only once in a process, since it never changes again.
func (r *Run) readWorker(id record.WorkerID) (*record.Worker, error) {
	cell := r.Worker(id)
	if known, found := r.Home.finished.Load(cell.dir); found {
		return known.(*record.Worker), nil
	}
	v, err := cell.Read()
	if err != nil {
		return nil, err
	}
	if last := v.Value.Last(); cell.madeOnWrite && last != nil && last.Cause == record.Done {
		r.Home.finished.Store(cell.dir, v.Value)
	}
	return v.Value, nil
}
