package store

import (
	"encoding/json"
	"errors"
	"io/fs"
)

// Rescue asks a job's ferry to fetch the outputs that it keeps its rental for, however large they are.
type Rescue struct {
	// To is the folder that stands for the project.
	To string `json:"to"`
}

const rescueFile = "rescue.json"

// AskRescue replaces any request that the job's ferry has not taken yet.
func (r *Run) AskRescue(job int, rescue Rescue) error {
	data, err := json.Marshal(rescue)
	if err != nil {
		return err
	}
	path := r.JobPath(job, rescueFile)
	if err := r.Home.FS.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return Publish(r.Home.System, path, data)
}

// AskedRescue returns the request for a job, if one can be read.
func (r *Run) AskedRescue(job int) (rescue Rescue, asked bool) {
	data, err := r.Home.FS.ReadFile(r.JobPath(job, rescueFile))
	return rescue, err == nil && json.Unmarshal(data, &rescue) == nil && rescue.To != ""
}

// DropRescue removes a request that has been tried.
func (r *Run) DropRescue(job int) error { return r.Home.FS.Remove(r.JobPath(job, rescueFile)) }
