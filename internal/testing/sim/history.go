package sim

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/store"
)

// history is what the checks have seen of a run.
type history struct {
	cell   *store.Cell[record.State]
	record string // the path of run.json
	models string // the folder, with a slash
	state  store.Version[record.State]
	// checkpoints are what each committed round must have come to.
	checkpoints map[int]checkpoint
	// born and ended are when its present life did begin and end.
	born, ended time.Duration
	// damaged is the file of a model that has been spoilt, and epoch counts the falls back from one.
	damaged string
	epoch   int

	// usedSeeds are those of the tasks whose updates async has used.
	usedSeeds []int64

	// cramped is the last agent whose command failed for lack of room.
	cramped *process

	launched, needsTicks bool
	// cancelled means that the user did so in this life, through fedsub or Slurm.
	cancelled bool
	canceller *process // which may outlast a resume
	scancel   *slurmJob
	scancelAt time.Time
	// frozenAtScancel has the workers whose agents could not feel it.
	frozenAtScancel map[record.WorkerID]bool
	stopped         []record.WorkerID // those that the job had not done with
}

type checkpoint struct {
	model, optimizer []byte
	// states are the clients'.
	states map[int][]byte
}

// inspect runs after every step.
func (w *world) inspect() {
	if w.disk.changed {
		w.disk.changed = false
		for _, r := range w.runs {
			w.follow(r)
		}
	}
	if len(w.market.rentals) > 0 && w.now-w.metered >= time.Second {
		w.metered = w.now
		w.readMeter()
	}
}

func (w *world) follow(r *run) {
	if r.cell == nil || w.disk.entries[r.record] == nil {
		// A submit that fails takes its run back.
		r.history = (history{record: r.Path("run.json")})
		if w.disk.entries[r.record] == nil {
			return
		}
		r.cell = new(r.State())
	}
	v, err := r.cell.Refresh(r.state)
	if errors.Is(err, store.ErrRevised) {
		r.Run, v, err = r.Follow(r.state)
		r.cell = new(r.State())
	}
	if err != nil {
		w.fail(CommitsOnce, "the state of %s is lost: %v", r.ID, err)
		return
	}
	if old := r.state.Value; v.Value != old {
		r.state = v
		w.committed(r, old, v.Value)
	}
	s := v.Value
	if s.Rounds == nil {
		return
	}
	whole := func(name string, want []byte) {
		if got, err := w.disk.ReadFile(r.models + name); err != nil || !bytes.Equal(got, want) && name != r.damaged {
			w.fail(WholeModels, "%s of %s holds %q, not %q (%v)", name, r.ID, got, want, err)
		}
	}
	for _, m := range s.Rounds.Models {
		whole(m.File, r.checkpoints[m.Round].model)
		if m.Optimizer != "" && r.Spec.Federate.HasOwnStrategy() {
			whole(m.Optimizer+"/"+stateFile, r.checkpoints[m.Round].optimizer)
		} else if m.Optimizer != "" {
			whole(m.Optimizer, r.checkpoints[m.Round].optimizer)
		}
		files, err := round.FilesOf(r.Run, m)
		if err != nil || slices.ContainsFunc(files, func(name string) bool { return w.disk.entries[r.models+name] == nil }) {
			w.fail(WholeModels, "round %d of %s lacks one of %v (%v)", m.Round, r.ID, files, err)
		}
		if score, ok := m.Scores["score"]; ok && r.Spec.Federate.HasEvaluator() && m.File != r.damaged && score != scoreOf(r.checkpoints[m.Round].model) {
			w.fail(WholeModels, "round %d of %s has another model's score", m.Round, r.ID)
		}
	}
	if len(s.Rounds.Models) < min(2-r.epoch, len(r.checkpoints)) {
		w.fail(WholeModels, "%s keeps only %d models", r.ID, len(s.Rounds.Models))
	}
}

// committed checks one change of a run's state. old is nil for the first.
func (w *world) committed(r *run, old, s *record.State) {
	if old == nil {
		old, r.checkpoints, r.models = &record.State{}, map[int]checkpoint{}, r.Models()+"/"
		if s.Rounds != nil && s.Rounds.Newest() != nil {
			first, _ := w.disk.ReadFile(firstFile)
			r.checkpoints[0] = checkpoint{model: first}
		}
	}
	for _, entry := range s.Outbox {
		if entry.N <= old.LastEntry {
			continue
		}
		w.logf("%s: %s: %s", r.ID, entry.Kind, entry.Text)
		switch entry.Kind {
		case "round":
			w.closed(r, entry.Round)
		case "score":
			w.scored(r, entry.Round)
		case "fallback":
			if old.Rounds.Newest().File != r.damaged {
				w.fail(WholeModels, "%s gave up a whole model: %s", r.ID, entry.Text)
			}
			delete(r.checkpoints, len(r.checkpoints)-1)
			r.epoch++
		}
	}
	if s.Rounds != nil && (s.Rounds.Open() != len(r.checkpoints) || s.Rounds.Epoch != r.epoch) {
		w.fail(CommitsOnce, "%s is at round %d of epoch %d after %d commits", r.ID, s.Rounds.Open(), s.Rounds.Epoch, len(r.checkpoints))
	}
	if s.Life == old.Life && old.Phase.Ended() && s.Phase != old.Phase {
		w.fail(EndsRightly, "%s went from %s to %s", r.ID, old.Phase, s.Phase)
	}
	if s.Life != old.Life || old.Phase == "" {
		r.born = w.now
		r.cancelled, r.scancel, r.launched = r.canceller != nil && !r.canceller.dead, nil, false
	}
	// If fedsub gives a job up before it can know of the scancel, nothing is undone.
	if j := r.scancel; j != nil && !w.couldKnow(j) && s.Job(j.record.N) != nil && s.Job(j.record.N).Stop != "" {
		r.scancel = nil
	}
	// Nor can it know of one that neither the agents nor Slurm were able to tell of.
	if j := r.scancel; j != nil && w.forgotten(j) && s.Job(j.record.N) == nil && slices.ContainsFunc(j.tasks, w.muted) {
		r.scancel = nil
	}
	if s.Phase.Ended() && !old.Phase.Ended() {
		r.ended = w.now
		w.ended(r, s)
	}
	if s.Clean && !old.Clean {
		w.cleaned(r)
	}
}

// forgotten reports that nothing in Slurm tells any more how a job ended.
func (w *world) forgotten(j *slurmJob) bool {
	// A run waits five polls for accounting, counted from a listing that may be one poll old.
	patience := 4 * w.config.Slurm.PollInterval.D()
	silent := len(j.unrecalled) > 1 && j.unrecalled[len(j.unrecalled)-1]-j.unrecalled[0] >= patience
	return (!w.weather.accounting || silent) && j.stage == listing.Ended && w.now-j.ended >= minJobAge
}

// couldKnow reports that fedsub was told how a job ended. That does not count if the job's agents could
// not record their signal, and each process that was told was killed or failed by the filesystem too.
func (w *world) couldKnow(j *slurmJob) bool {
	if !slices.ContainsFunc(j.tasks, w.muted) {
		return len(j.told) > 0
	}
	return slices.ContainsFunc(j.told, func(p *process) bool { return !p.killed && !p.troubled })
}

// muted reports that a task's agents may have been unable to record their ends.
func (w *world) muted(supervisor *process) bool {
	return len(w.agents[supervisor]) == 0 || slices.ContainsFunc(w.agents[supervisor], func(p *process) bool { return p.killed || p.troubled })
}

// closed works out the model that a round's record stands for.
func (w *world) closed(r *run, record *record.RoundRecord) {
	if _, again := r.checkpoints[record.Round]; again {
		w.fail(CommitsOnce, "round %d of %s was committed twice", record.Round, r.ID)
	}
	w.checkParticipants(r, record)
	before := r.checkpoints[record.Round-1]
	next := checkpoint{states: map[int][]byte{}}
	maps.Copy(next.states, before.states)
	var updates [][]byte
	var shares []int64
	for _, part := range record.Clients {
		began, share := record.Round-1, samplesOf(part.Client)
		if part.Late != nil {
			began, share = began-part.Late.Staleness, part.Late.Weight
		}
		base := r.checkpoints[began]
		update := trained(r.givenWith(base, part.Client).mixedInto(base.model), began+1, part.Client)
		if r.keepsStates && record.Round > 0 {
			next.states[part.Client] = nextState(update)
		}
		if began < record.Round-1 {
			update = rebased(update, base.model)
		}
		updates, shares = append(updates, update), append(shares, share)
	}
	next.model, next.optimizer = step(before.model, before.optimizer, record.Round, updates, shares)
	switch f := r.Spec.Federate; {
	case f.HasOwnStrategy() && record.Round > 0: // its output is then checked, as the mean of one update
		next.model, _ = step(before.model, nil, record.Round, [][]byte{next.model}, []int64{1})
	case f.Strategy.Momentum == 0:
		next.optimizer = nil
	}
	r.checkpoints[record.Round] = next
}

// checkParticipants checks that a round has closed with enough updates, and none that it may not have.
func (w *world) checkParticipants(r *run, record *record.RoundRecord) {
	var reported []int
	for _, part := range record.Clients {
		reported = append(reported, part.Client)
	}
	async := r.Spec.Federate.Async
	if async == nil || record.Round == 0 {
		selected := clients.Selected(&r.Spec, record.Round)
		inOrder := slices.DeleteFunc(slices.Clone(selected), func(client int) bool { return !slices.Contains(reported, client) })
		if !slices.Equal(reported, inOrder) || len(reported) < clients.Quorum(&r.Spec, len(selected)) {
			w.fail(CommitsOnce, "round %d of %s closed with clients %v of %v", record.Round, r.ID, reported, selected)
		}
		return
	}
	if len(reported) != async.Buffer {
		w.fail(CommitsOnce, "round %d of %s closed with %d updates", record.Round, r.ID, len(reported))
	}
	for _, part := range record.Clients {
		if slices.Contains(r.usedSeeds, part.Late.Seed) || part.Late.Staleness > async.MaxStaleness {
			w.fail(CommitsOnce, "round %d of %s uses %+v, which is too stale or has been used", record.Round, r.ID, *part.Late)
		}
		r.usedSeeds = append(r.usedSeeds, part.Late.Seed)
	}
}
