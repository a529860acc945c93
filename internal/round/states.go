package round

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// clientStates is the content of a model's ClientStates file. A client's state is a folder that never
// changes. A round that has used new ones commits a new list, so the states always match the model.
type clientStates map[int]clientState

// clientState is one client's.
type clientState struct {
	// Folder is beside the models. It is empty for a state that a pin keeps on the worker's machine, under the name InPlace.
	Folder  string         `json:"folder,omitempty"`
	Digest  weights.Digest `json:"digest,omitzero"`
	InPlace string         `json:"in_place,omitempty"`
}

const clientStateEnding = ".state"

func isClientState(name string) bool { return strings.HasSuffix(name, clientStateEnding) }

func readClientStates(r *store.Run, model *record.Model) (clientStates, error) {
	states := clientStates{}
	if model.ClientStates == "" {
		return states, nil
	}
	return states, readJSON(r, r.Models(model.ClientStates), &states)
}

// FilesOf names all that belongs to a model in the models folder, the clients' states included. With
// an error those are missing.
func FilesOf(r *store.Run, model *record.Model) ([]string, error) {
	names := model.Files()
	states, err := readClientStates(r, model)
	for _, client := range slices.Sorted(maps.Keys(states)) {
		if states[client].Folder != "" {
			names = append(names, states[client].Folder)
		}
	}
	return names, err
}

// stageClientStates stages the states of the batch's used updates, and returns the name of the list
// that the next model has. The inbox keeps its own, since this closer may die before it commits.
func (c Closer) stageClientStates(rounds *record.Rounds, b *batch) (string, error) {
	last := rounds.Newest()
	if last == nil {
		return "", nil
	}
	fresh := clientStates{}
	for _, i := range b.used() {
		u := b.updates[i]
		state := clientState{Digest: subfolder(u.OutDigest, StateFolder), InPlace: u.StateInPlace}
		if state.Digest.IsFolder() {
			staged := fmt.Sprintf("%sclient%d%s", c.stem(rounds), u.Client, clientStateEnding)
			if err := c.linkDurably(filepath.Join(b.path(u.Out), StateFolder), staged, state.Digest); err != nil {
				return "", c.blameUpdate(b, i, err)
			}
			state.Folder = filepath.Base(staged)
		}
		if state.Folder != "" || state.InPlace != "" {
			fresh[u.Client] = state
		}
	}
	if len(fresh) == 0 {
		return last.ClientStates, nil
	}
	states, err := readClientStates(c.Run, last)
	if err != nil {
		return "", c.blameModel(rounds, err)
	}
	maps.Copy(states, fresh)
	data, _ := json.Marshal(states)
	path := c.stem(rounds) + "clients.json"
	return filepath.Base(path), c.Run.Home.FS.Create(path, data, 0o600)
}
