package salvage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/sys"
)

// ErrNoModel means that a run has no model that is both whole and known to have been committed.
var ErrNoModel = errors.New("no whole model that is known to have been committed")

// Model is a committed model of a run.
type Model struct {
	Round int
	Path  string
	// Digest is what the run recorded for the file, or nil if that went with its state or was abridged.
	Digest *weights.Digest
}

// NewestModel finds the newest whole model that is known to have been committed. passedOver says
// why each newer file was not taken.
func (m *Remains) NewestModel(ctx context.Context, files round.Weights) (model Model, passedOver []string, err error) {
	candidates, err := m.candidates()
	if err != nil {
		return Model{}, nil, err
	}
	for _, c := range slices.Backward(candidates) {
		flaw := c.doubt
		if flaw == "" {
			flaw, err = findFlaw(ctx, files, c.Model)
		}
		if err != nil {
			return Model{}, passedOver, err
		}
		if flaw == "" {
			return c.Model, passedOver, nil
		}
		passedOver = append(passedOver, fmt.Sprintf("%s is passed over: %s", c.Path, flaw))
	}
	return Model{}, passedOver, fmt.Errorf("%s holds %w", m.Run.Models(), ErrNoModel)
}

// findFlaw reads a whole model. A read that fails is an error, since an older model must not be
// taken while a newer one may be whole.
func findFlaw(ctx context.Context, files round.Weights, model Model) (string, error) {
	digest, err := files.Check(ctx, model.Path, "")
	switch {
	case ctx.Err() != nil:
		return "", context.Cause(ctx)
	case errors.Is(err, fs.ErrNotExist):
		return "it is missing", nil
	case sys.Transient(err):
		return "", err
	case err != nil:
		return err.Error(), nil
	case model.Digest != nil && !digest.Equal(*model.Digest):
		return aggregate.ErrDigest.Error(), nil
	}
	return "", nil
}

// candidate is a model file, with the reason to doubt that it was committed, if there is one.
type candidate struct {
	Model
	doubt string
}

// candidates lists the run's models, oldest first.
func (m *Remains) candidates() ([]candidate, error) {
	if m.State == nil || LostRounds(m.State) {
		folder, err := m.readModelsFolder()
		if err != nil {
			return nil, err
		}
		return folder.candidates(m.Run.Models), nil
	}
	if m.State.Rounds == nil {
		return nil, nil
	}
	var candidates []candidate
	for _, model := range m.State.Rounds.Models {
		found := Model{model.Round, m.Run.Models(model.File), &model.Digest}
		if model.Fingerprint != 0 {
			found.Digest = nil
		}
		if model.File != "" {
			candidates = append(candidates, candidate{Model: found})
		}
	}
	return candidates, nil
}

// stagedFile is a file or an inbox in the models folder.
type stagedFile struct {
	name string
	// serial is the commit that it was staged for.
	serial int
	// round is that of a model, and -1 for anything else.
	round            int
	inbox, usedInbox bool
}

// modelsFolder is the evidence of which models were committed, for a run that has lost its state.
type modelsFolder struct {
	files []stagedFile
	// journalRound is the last round that the journal shows committed, or -1. The newest few
	// entries were in the state.
	journalRound int
}

var stagedName = regexp.MustCompile(`^(\d+)\.[a-z0-9]+\.(?:round(\d+)\.)?[a-z]+$`)

func (m *Remains) readModelsFolder() (modelsFolder, error) {
	folder := modelsFolder{journalRound: -1}
	names, err := m.list(m.Run.Models())
	if err != nil {
		return folder, err
	}
	for _, name := range names {
		parts := stagedName.FindStringSubmatch(name)
		if parts == nil {
			continue
		}
		file := stagedFile{name: name, round: -1, inbox: strings.HasSuffix(name, ".inbox")}
		file.serial, _ = strconv.Atoi(parts[1])
		if parts[2] != "" {
			file.round, _ = strconv.Atoi(parts[2])
		}
		if file.inbox {
			contents, err := m.list(m.Run.Models(name))
			if err != nil {
				return folder, err
			}
			file.usedInbox = len(contents) > 0
		}
		folder.files = append(folder.files, file)
	}
	slices.SortStableFunc(folder.files, func(a, b stagedFile) int { return cmp.Compare(a.serial, b.serial) })
	journal, err := m.journal()
	for _, entry := range journal {
		if entry.Kind == "round" && entry.Round != nil {
			folder.journalRound = entry.Round.Round
		} else if entry.Kind == "fallback" {
			folder.journalRound-- // its round has to commit again
		}
	}
	return folder, err
}

func (f modelsFolder) candidates(path func(...string) string) (candidates []candidate) {
	for _, file := range f.files {
		if file.round >= 0 {
			candidates = append(candidates, candidate{Model{Round: file.round, Path: path(file.name)}, f.doubt(file)})
		}
	}
	return candidates
}

// doubt says why a model is not known to have been committed, if that is so.
func (f modelsFolder) doubt(model stagedFile) string {
	rivalled, builtOn, earlierInboxLeft := false, false, false
	for _, other := range f.files {
		// Two closers may each stage a model, and the names do not tell whose commit came first.
		rivalled = rivalled || other.round >= 0 && other.serial == model.serial && other.name != model.name
		// Only a process that has read a commit writes to its inbox, or stages the next one.
		builtOn = builtOn || other.serial > model.serial || other.serial == model.serial && other.usedInbox
		// An inbox is removed only after the commit that follows it.
		earlierInboxLeft = earlierInboxLeft || other.inbox && other.serial < model.serial
	}
	switch {
	case rivalled:
		return "another model was staged for the same commit"
	case builtOn || !earlierInboxLeft || model.round <= f.journalRound:
		return ""
	}
	return "nothing shows that it was committed"
}

// journal returns the entries that have left the state for the journal's files.
func (m *Remains) journal() ([]record.Entry, error) {
	entries, err := m.Run.Journal(&record.State{LastEntry: math.MaxInt})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil // it was purged too
	}
	return entries, err
}
