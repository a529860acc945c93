package aggregate

import (
	"context"
	"errors"
	"fmt"

	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
)

// ErrNotShareable means that a request cannot usefully be cut into parts. Use Run.
var ErrNotShareable = errors.New("the averaging cannot be shared")

// Part is one of Of ranges of the output's blocks. Index counts from 0.
type Part struct {
	Index int `json:"index"`
	Of    int `json:"of"`
}

// maxShareMemory bounds, in bytes, the pages that one part holds back, and those that all leave to FinishParts.
const maxShareMemory = 24 << 20

// PrepareParts begins a step that processes on several hosts of one filesystem share, with the
// bytes and the Result that Run would give. It returns the number of parts, which is at most most.
// The calls, all with the same Request, are:
//
//  1. PrepareParts, once. It alone creates Output and OutputState, which must not exist, and it leaves
//     nothing if it fails. It returns ErrNotShareable for compressed inputs, for a model of one block,
//     and for one with so many tensors that parts would hold much of it in memory.
//  2. MeasurePart for each part, if Request.NeedsMeasuring.
//  3. RunPart for each part.
//  4. FinishParts.
//
// All but the first may be repeated, at once or much later, and may be killed at any point: they
// write whole pages, and only ever with their final bytes, as long as they read the same inputs.
// They never create or remove a file, and fail with fs.ErrNotExist once an output has been renamed or
// removed. After a failure the caller removes the outputs, and must not use their paths for another request.
//
// Inputs are verified against their digests, but their zip CRCs are not, since Check has done that.
//
// With N updates in N parts, MeasurePart and RunPart each read one model's worth of the updates, and 1/N of
// each base. RunPart also reads its 1/N of the state about three times. An input whose tensors lie d bytes
// from where the output has them costs each part up to 3·d more, and one with another order of small
// tensors up to four times as much. FinishParts reads the inputs' tables, and nothing of a safetensors
// model. Of a torch or npz model it reads back at most a block for each part, and of the state at most
// one for each part and each moment or master copy, but never more than the file. So a process that checks its
// update and does one part reads a little over 2 models, or 3 with measuring. Finishing adds little
// where each part has several blocks, but up to a model and the state where each has one.
func PrepareParts(ctx context.Context, r Request, most int) (parts int, err error) {
	err = withOpenJob(ctx, r, func(j *job) error {
		parts = min(most, j.output.Blocks())
		if err := j.refuseSharing(parts); err != nil {
			return err
		}
		if err := j.reserve(); err != nil {
			j.discard()
			return err
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return parts, nil
}

// MeasurePart does a part of the pass that Request.NeedsMeasuring calls for. It writes nothing.
func MeasurePart(ctx context.Context, r Request, part Part) (result PartResult, err error) {
	if !r.NeedsMeasuring() {
		return PartResult{}, errors.New("the request needs no measuring")
	}
	err = withOpenJob(ctx, r, func(j *job) error {
		duties, err := j.takeDuties(part)
		if err != nil {
			return err
		}
		j.checksMeasuring = true
		found, err := j.measureBlocks(ctx, j.blocksOf(part))
		if err != nil {
			return err
		}
		report := partReport{Pass: measuringPass, Distances: found.distances}
		for _, block := range found.changes {
			report.Changes = append(report.Changes, packFloats(block...))
		}
		report.Borders, err = j.verifyDuties(ctx, duties)
		if err != nil {
			return err
		}
		result, err = j.sealReport(part, report)
		return err
	})
	return result, err
}

// RunPart writes a part of the outputs, and syncs it. If the request needs measuring, measured holds
// the results of MeasurePart for all parts, in any order.
func RunPart(ctx context.Context, r Request, part Part, measured []PartResult) (result PartResult, err error) {
	err = withOpenJob(ctx, r, func(j *job) error {
		if err := j.useMeasured(measured); err != nil {
			return err
		}
		duties, err := j.takeDuties(part)
		if err != nil {
			return err
		}
		report, err := j.writePart(ctx, part)
		if err != nil {
			return err
		}
		report.Borders, err = j.verifyDuties(ctx, duties)
		if err != nil {
			return err
		}
		result, err = j.sealReport(part, report)
		return err
	})
	return result, err
}

// FinishParts completes the outputs, given the results of MeasurePart, if there are any, and of RunPart
// for all parts, in any order.
func FinishParts(ctx context.Context, r Request, measured, done []PartResult) (result Result, err error) {
	err = withOpenJob(ctx, r, func(j *job) error {
		if err := j.useMeasured(measured); err != nil {
			return err
		}
		reports, err := j.openReports(writingPass, done)
		if err != nil {
			return err
		}
		for i, file := range j.outputFiles() {
			var shares []tensorfile.ShareResult
			for _, report := range reports {
				shares = append(shares, report.Files[i])
			}
			if err := file.writer.Join(file.path, j.Sync, shares); err != nil {
				return err
			}
		}
		var squares []norms
		for _, report := range reports {
			for _, block := range report.Norms {
				squares = append(squares, block.unpack())
			}
		}
		j.output.prepared = true
		result, err = j.finish(ctx, squares)
		return err
	})
	if err != nil {
		return Result{}, err
	}
	return result, nil
}

func withOpenJob(ctx context.Context, r Request, do func(j *job) error) error {
	j, err := newJob(r)
	if err != nil {
		return err
	}
	defer j.close()
	if err := j.open(ctx); err != nil {
		return j.explain(ctx, err)
	}
	defer func() {
		for _, file := range j.outputFiles() {
			file.writer.Close()
		}
	}()
	if err := do(j); err != nil {
		return j.explain(ctx, err)
	}
	return nil
}

func (j *job) blocksOf(part Part) blockRange {
	blocks := j.output.Blocks()
	return blockRange{blocks * part.Index / part.Of, blocks * (part.Index + 1) / part.Of}
}

func (j *job) refuseSharing(parts int) error {
	if parts < 2 {
		return fmt.Errorf("%w: it would have only one part", ErrNotShareable)
	}
	var allEdges int64
	for index := range parts {
		var allHeld int64
		for _, share := range j.sharesOf(Part{index, parts}) {
			held, edges := share.Memory()
			allHeld += held
			allEdges += edges
		}
		if max(allHeld, allEdges) > maxShareMemory {
			return fmt.Errorf("%w: the model has too many tensors", ErrNotShareable)
		}
	}
	return nil
}

// useMeasured takes the results of MeasurePart, if the request needs them.
func (j *job) useMeasured(measured []PartResult) error {
	if !j.NeedsMeasuring() {
		return nil
	}
	reports, err := j.openReports(measuringPass, measured)
	if err != nil {
		return err
	}
	var all measures
	for _, report := range reports {
		for _, block := range report.Changes {
			all.changes = append(all.changes, unpackFloats(block))
		}
		all.distances.addSums(report.Distances)
	}
	j.useMeasures(all)
	return nil
}
