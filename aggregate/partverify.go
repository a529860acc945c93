package aggregate

import (
	"context"
	"fmt"

	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
)

// takeDuties limits verifying to what falls to one part. It returns, for each of the job's inputs, a
// duty for each file that its digest covers.
func (j *job) takeDuties(part Part) ([][]tensorfile.Duty, error) {
	if part.Index < 0 || part.Index >= part.Of {
		return nil, fmt.Errorf("there is no part %d of %d; parts count from 0", part.Index, part.Of)
	}
	ofModel, ofState := make([][]tensorfile.Segment, part.Of), make([][]tensorfile.Segment, part.Of)
	for index := range part.Of {
		ofModel[index] = j.segmentsOf(Part{index, part.Of})
		if j.state != nil {
			ofState[index] = j.stateSegments(ofModel[index])
		}
	}
	var duties [][]tensorfile.Duty
	for _, in := range j.inputs() {
		if in == j.state {
			duties = append(duties, in.divide(ofState, part))
		} else {
			duties = append(duties, in.divide(ofModel, part))
		}
	}
	return duties, nil
}

// divide takes the values that each part reads of the input.
func (in *input) divide(segments [][]tensorfile.Segment, part Part) (duties []tensorfile.Duty) {
	used := map[*tensorfile.Source][][]tensorfile.Span{}
	for _, source := range in.sources {
		source.SkipCRCs()
		used[source] = make([][]tensorfile.Span, part.Of)
	}
	for index := range segments {
		for _, s := range segments[index] {
			place := &in.places[s.Tensor]
			used[place.Source][index] = append(used[place.Source][index], place.Span(s.First, s.Count))
		}
	}
	for _, source := range in.covered() {
		duties = append(duties, source.Divide(used[source], part.Index))
	}
	return duties
}

// verifyDuties compares the part's blocks with the digests, and returns the hash of its borders in each input.
func (j *job) verifyDuties(ctx context.Context, duties [][]tensorfile.Duty) ([]uint64, error) {
	borders := make([]uint64, len(duties))
	for i, in := range j.inputs() {
		if in == j.state && j.checksMeasuring {
			continue // measuring does not use the state
		}
		for k, source := range in.covered() {
			if err := in.verifyBlocks(ctx, source, duties[i][k]); err != nil {
				return nil, in.fault(err)
			}
			sum, err := duties[i][k].HashBorders(ctx)
			if err != nil {
				return nil, in.fault(err)
			}
			borders[i] ^= sum
		}
	}
	return borders, nil
}

func (in *input) verifyBlocks(ctx context.Context, source *tensorfile.Source, duty tensorfile.Duty) error {
	if err := source.Verify(ctx); err != nil {
		return err
	}
	want, err := in.compareSize(source.Name, source.Size)
	if err != nil {
		return err
	}
	sums := source.Sums()
	if len(sums) != len(want.Blocks) {
		return ErrDigest
	}
	for block, sum := range sums {
		if duty.Owns(block) && sum != want.Blocks[block] {
			return ErrDigest
		}
	}
	return nil
}

// compareBorders fails if a part has used other bytes of an input than the part that verified them saw.
func (j *job) compareBorders(reports []partReport) error {
	for i, in := range j.inputs() {
		var sum uint64
		for _, report := range reports {
			sum ^= report.Borders[i]
		}
		if sum != 0 {
			return in.fault(fmt.Errorf("%w: two processes read different bytes from it", ErrDigest))
		}
	}
	return nil
}
