package aggregate

import (
	"context"

	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
)

// outputFile is a shard of the model, or the state.
type outputFile struct {
	writer *tensorfile.Writer
	path   string
}

func (j *job) outputFiles() (files []outputFile) {
	for i, w := range j.output.Writers {
		files = append(files, outputFile{w, j.output.pathOf(j.output.shards[i].Name)})
	}
	if j.outputState != nil {
		files = append(files, outputFile{j.outputState, j.OutputState})
	}
	return files
}

// reserve creates all that the outputs consist of. Only their values are left to write.
func (j *job) reserve() error {
	if err := j.refuseOverwriting(); err != nil {
		return err
	}
	o := j.output
	for i, w := range o.Writers {
		path, err := o.prepare(o.shards[i].Name)
		if err != nil {
			return err
		}
		if err := w.Reserve(path, j.Sync); err != nil {
			return err
		}
		o.created = append(o.created, w)
	}
	for _, name := range o.copied {
		if err := o.copyFromTemplate(name); err != nil {
			return err
		}
	}
	if j.outputState == nil {
		return nil
	}
	err := j.outputState.Reserve(j.OutputState, j.Sync)
	j.stateCreated = err == nil
	return err
}

// segmentsOf returns the model's values that a part makes.
func (j *job) segmentsOf(part Part) (segments []tensorfile.Segment) {
	blocks := j.blocksOf(part)
	for block := blocks.first; block < blocks.end; block++ {
		segments = append(segments, j.output.Segments(block)...)
	}
	return segments
}

// stateSegments returns the state's values that go with those of the model.
func (j *job) stateSegments(ofModel []tensorfile.Segment) (segments []tensorfile.Segment) {
	for _, s := range ofModel {
		role := j.roles[s.Tensor]
		if !role.learned {
			continue
		}
		copies := len(j.optimizer.moments)
		if role.master {
			copies++
		}
		for k := range copies {
			segments = append(segments, tensorfile.Segment{Tensor: role.state + k, First: s.First, Count: s.Count})
		}
	}
	return segments
}

// sharesOf plans what a part writes of each of the outputFiles.
func (j *job) sharesOf(part Part) []*tensorfile.Share {
	blocks := j.blocksOf(part)
	shares := j.output.ShareBlocks(blocks.first, blocks.end)
	if j.outputState != nil {
		shares = append(shares, j.outputState.ShareValues(j.stateSegments(j.segmentsOf(part))))
	}
	return shares
}

func (j *job) writePart(ctx context.Context, part Part) (partReport, error) {
	shares := j.sharesOf(part)
	for i, file := range j.outputFiles() {
		if err := shares[i].Begin(file.path); err != nil {
			return partReport{}, err
		}
	}
	squares, err := j.makeBlocks(ctx, j.blocksOf(part))
	if err != nil {
		return partReport{}, err
	}
	report := partReport{Pass: writingPass}
	for _, block := range squares {
		report.Norms = append(report.Norms, block.pack())
	}
	for _, share := range shares {
		written, err := share.End(ctx)
		if err != nil {
			return partReport{}, err
		}
		report.Files = append(report.Files, written)
	}
	return report, nil
}
