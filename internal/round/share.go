package round

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/sys"
)

// A large round is averaged in parts, one for each idle agent. The closer puts a plan in a folder,
// and names that in the state, which those agents poll:
//
//	plan      the request, and the number of parts
//	N.take    an agent is at part N
//	N.done    its result
//
// Doing a part twice does no harm, so the closer does itself whatever the others are late with.

const (
	// leastSharedBytes is the size of all the updates together below which calling for help takes longer than averaging.
	leastSharedBytes   = 256 << 20
	leastSharedUpdates = 4
	mostParts          = 256
)

func worthSharing(modelSize int64, updates int) bool {
	return updates >= leastSharedUpdates && modelSize*int64(updates) >= leastSharedBytes
}

// MayBeShared reports that the closer of the open round may call for help.
func MayBeShared(s *spec.Spec, rounds *record.Rounds) bool {
	model := rounds.Newest()
	return model != nil && sharesAveraging(s.Federate) && worthSharing(model.Digest.Size, clients.Count(s))
}

// sharesAveraging is false where no agent is idle, or where there is no averaging of fedsub's own. A plan
// would also hold the secret of a private run.
func sharesAveraging(f *spec.Federate) bool {
	return f.Async == nil && !f.HasOwnStrategy() && f.Privacy == nil
}

// CallDelay is how long an agent that has been idle for so long may take to notice a call.
func CallDelay(idle time.Duration) time.Duration {
	return min(max(50*time.Millisecond, idle/50), 4*time.Second)
}

// plan is one pass over the updates.
type plan struct {
	Request aggregate.Request `json:"request"`
	Parts   int               `json:"parts"`
	// Measures means the pass before the one that writes, and Measured is what came of that.
	Measures bool                   `json:"measures,omitempty"`
	Measured []aggregate.PartResult `json:"measured,omitempty"`
}

// partReport is the content of a file N.done. It has no result if the part failed.
type partReport struct {
	Result *aggregate.PartResult `json:"result,omitempty"`
}

// combine averages a batch, with help if that pays. It returns the request that it has carried out.
func (c Closer) combine(ctx context.Context, rounds *record.Rounds, b *batch) (aggregate.Request, aggregate.Result, error) {
	request := c.request(rounds, b)
	helpers := b.helpers()
	mayShare := helpers > 1 && request.Base != "" && sharesAveraging(c.Run.Spec.Federate)
	if mayShare {
		count, err := c.Weights.PrepareParts(ctx, request, min(helpers, mostParts))
		if err == nil {
			result, err := c.averageInParts(ctx, rounds, plan{Request: request, Parts: count})
			return request, result, err
		}
		if !errors.Is(err, aggregate.ErrNotShareable) {
			return request, aggregate.Result{}, err
		}
	}
	result, err := c.Weights.Run(ctx, request)
	return request, result, err
}

// helpers counts the agents that have delivered, and can average.
func (b *batch) helpers() int {
	ranks := map[int]bool{}
	for _, u := range b.updates {
		if u.MayHelp {
			ranks[u.Rank] = true
		}
	}
	return len(ranks)
}

func (c Closer) averageInParts(ctx context.Context, rounds *record.Rounds, p plan) (result aggregate.Result, err error) {
	defer func() {
		if err != nil {
			_ = c.Run.Home.FS.Remove(p.Request.Output)
			_ = c.Run.Home.FS.Remove(p.Request.OutputState)
		}
	}()
	if p.Request.NeedsMeasuring() {
		measuring := p
		measuring.Measures = true
		p.Measured, err = c.lead(ctx, rounds, measuring)
		if err != nil {
			return result, err
		}
	}
	done, err := c.lead(ctx, rounds, p)
	if err != nil {
		return result, err
	}
	return c.Weights.FinishParts(ctx, p.Request, p.Measured, done)
}

// lead calls for help with a pass, and returns the results of all its parts.
func (c Closer) lead(ctx context.Context, rounds *record.Rounds, p plan) ([]aggregate.PartResult, error) {
	parts := &folder{run: c.Run, Name: filepath.Base(c.stem(rounds) + "parts")}
	defer func() { _ = c.Run.Home.FS.Remove(parts.path("")) }() // or Tidy does
	if err := c.call(rounds, parts, p); err != nil {
		return nil, err
	}
	home := c.Run.Home
	start := home.Now()
	own, err := c.doPart(ctx, p, 0)
	if err != nil {
		return nil, err
	}
	noticeTime := 2*time.Second + CallDelay(start.Sub(rounds.Opened))
	wait := partsWait{
		parts: parts, results: []*aggregate.PartResult{&own},
		takenBy: start.Add(noticeTime), patience: max(noticeTime, 4*home.Now().Sub(start)), lastNews: home.Now(),
	}
	wait.results = append(wait.results, make([]*aggregate.PartResult, p.Parts-1)...)
	for slices.Contains(wait.results, nil) {
		late, err := wait.look(home.Now())
		if err != nil {
			return nil, err
		}
		// Doing a failed part again also gives the failure its proper error.
		for _, index := range late {
			result, err := c.doPart(ctx, p, index)
			if err != nil {
				return nil, err
			}
			wait.results[index] = &result
		}
		if !slices.Contains(wait.results, nil) {
			break
		}
		if err := home.Clock.Sleep(ctx, sys.Backoff(home.Now().Sub(wait.lastNews)/4, 2*time.Millisecond)); err != nil {
			return nil, err
		}
	}
	var results []aggregate.PartResult
	for _, result := range wait.results {
		results = append(results, *result)
	}
	return results, nil
}

// partsWait is a closer's wait for the parts of one pass.
type partsWait struct {
	parts *folder
	// results has nil for each part that is not done.
	results []*aggregate.PartResult
	// takenBy is when every idle agent should have taken a part. One that has gets patience, from the last result on.
	takenBy, lastNews time.Time
	patience          time.Duration
}

// look collects new results, and returns the parts that the closer should do itself.
func (w *partsWait) look(now time.Time) (late []int, err error) {
	names, err := w.parts.list()
	if err != nil {
		return nil, err
	}
	var underWay []int
	for index, known := range w.results {
		switch {
		case known != nil:
		case slices.Contains(names, partName(index, "done")):
			var report partReport
			if w.parts.read(partName(index, "done"), &report) != nil || report.Result == nil {
				late = append(late, index)
			} else {
				w.results[index], w.lastNews = report.Result, now
			}
		case slices.Contains(names, partName(index, "take")):
			underWay = append(underWay, index)
		case now.After(w.takenBy):
			late = append(late, index)
		}
	}
	if now.Sub(w.lastNews) > w.patience {
		late = append(late, underWay...)
	}
	return late, nil
}

func partName(index int, kind string) string { return fmt.Sprint(index, ".", kind) }

// call publishes a plan, and names it in the state.
func (c Closer) call(rounds *record.Rounds, parts *folder, p plan) error {
	if err := c.Run.Home.FS.Mkdir(parts.path(""), 0o700); err != nil {
		return err
	}
	if err := parts.publish("plan", p); err != nil {
		return err
	}
	_, err := c.Run.Change(func(s *record.State) error {
		if isSuperseded(rounds, s) {
			return errSuperseded
		}
		s.Rounds.Call = parts.Name
		return nil
	})
	return err
}

func (c Closer) doPart(ctx context.Context, p plan, index int) (aggregate.PartResult, error) {
	part := aggregate.Part{Index: index, Of: p.Parts}
	if p.Measures {
		return c.Weights.MeasurePart(ctx, p.Request, part)
	}
	return c.Weights.RunPart(ctx, p.Request, part, p.Measured)
}

// Help does one part of the plan that the state calls for, if any is free. Part 0 is the closer's.
// An error costs the closer only time.
func (c Closer) Help(ctx context.Context, rounds *record.Rounds, rank int) error {
	parts := &folder{run: c.Run, Name: rounds.Call}
	var p plan
	if err := parts.read("plan", &p); err != nil {
		return err
	}
	names, err := parts.list()
	if err != nil {
		return err
	}
	// Agents start at different parts, so that they seldom race.
	for offset := range p.Parts - 1 {
		index := 1 + (rank+offset)%(p.Parts-1)
		if slices.Contains(names, partName(index, "take")) {
			continue
		}
		err := parts.publish(partName(index, "take"), rank)
		if errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return err
		}
		var report partReport
		result, err := c.doPart(ctx, p, index)
		if err == nil {
			report.Result = &result
		}
		return errors.Join(err, parts.publish(partName(index, "done"), report))
	}
	return nil
}
