package codec

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/internal/parallel"
	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
)

// Request describes a stream to write. None of the paths to write may exist.
type Request struct {
	// Model is what to encode, and Stream where to write it.
	Model, Stream string
	// Base is what the reader has. Without one, the stream is a full copy.
	Base string

	// Bits is 8 or 4 to quantize the differences of floating-point tensors to so many bits, with a scale
	// for every 256 values. With 0, the stream gives the model back byte for byte.
	Bits int
	// Buffers are globs, as in aggregate.Strategy, of further tensors that stay exact. So do integers,
	// 8-bit floats, running statistics, values that are not finite, and tensors that the base lacks.
	Buffers []string

	// Decoded, if set, gets what Decode will make of the stream. With that as the next base, what one
	// stream has rounded away is part of the next one's differences.
	Decoded string

	// NextResidual, if set, makes the stream a quantized update: a change, which may be decoded against
	// the model that Base approximates. It gets what was rounded away. Residual is that of the update
	// before, if there is one, and is added to the change.
	Residual, NextResidual string
}

func (r *Request) isUpdate() bool { return r.NextResidual != "" }

func (r *Request) validate() error {
	switch {
	case r.Bits != 0 && r.Bits != 4 && r.Bits != 8:
		return fmt.Errorf("want 0, 4 or 8 bits, not %d", r.Bits)
	case r.Model == "" || r.Stream == "":
		return errors.New("there must be a model and a stream")
	case r.isUpdate() && (r.Bits == 0 || r.Base == "" || r.Decoded != ""):
		return errors.New("an update needs bits and a base, and cannot be decoded by its encoder")
	}
	return refuseExisting(r.Stream, r.Decoded, r.NextResidual)
}

// Encode writes a stream and returns its size. If it fails, it removes what it has written.
func Encode(ctx context.Context, r Request) (size int64, err error) {
	if err := r.validate(); err != nil {
		return 0, fmt.Errorf("encode %s: %w", r.Model, err)
	}
	e := &encoder{Request: r, workspaces: newWorkspaces()}
	err = e.run(ctx)
	if err := errors.Join(err, e.close()); err != nil {
		for _, path := range []string{r.Stream, r.Decoded, r.NextResidual} {
			_ = os.RemoveAll(path) // An empty path is passed over.
		}
		return 0, fmt.Errorf("encode %s: %w", r.Model, err)
	}
	return e.size, nil
}

type encoder struct {
	Request
	model, base             *modelFiles
	modelLayout, baseLayout layout
	workspaces              []workspace
	// rewritten is a temporary copy of the model, if one was needed.
	rewritten string

	stream *os.File
	// size is how much of the stream has been given out for writing.
	size int64
	// These are nil unless the request calls for them. decoded is the file of Decoded that is being written.
	decoded, residual, nextResidual *os.File
}

func (e *encoder) run(ctx context.Context) error {
	if err := e.readModels(ctx); err != nil {
		return err
	}
	if err := e.openResiduals(); err != nil {
		return err
	}
	var err error
	e.stream, err = createFile(e.Stream, "")
	if err != nil {
		return err
	}
	if err := e.write(appendHead(nil, streamHead{magic, e.base.outline(), uint32(len(e.model.list))})); err != nil {
		return err
	}
	for i, pairings := range e.plan() {
		if err := e.encodeFile(ctx, uint32(i), pairings); err != nil {
			return err
		}
	}
	return nil
}

func (e *encoder) readModels(ctx context.Context) (err error) {
	e.base, err = listFiles(e.Base)
	if err != nil {
		return err
	}
	e.baseLayout = readLayout(e.base)
	if err := e.readModel(e.Model); err != nil {
		return err
	}
	if !e.isUpdate() {
		return nil
	}
	// Quantizing would hide such faults as a wrong CRC from whoever checks the decoded update.
	if _, err := aggregate.Check(ctx, e.Model, e.Base); err != nil {
		return err
	}
	if !e.modelLayout.scattered {
		return nil
	}
	// The mean of one update is that update, laid out as the base is.
	e.rewritten = e.Stream + ".plain"
	_, err = aggregate.Run(ctx, aggregate.Request{Inputs: []aggregate.Input{{Path: e.Model, Weight: 1}}, Base: e.Base, Output: e.rewritten})
	if err != nil {
		return err
	}
	return e.readModel(e.rewritten)
}

func (e *encoder) readModel(path string) (err error) {
	e.model, err = listFiles(path)
	if err != nil {
		return err
	}
	if len(e.model.list) == 0 {
		return errors.New("the folder has no files")
	}
	e.modelLayout = readLayout(e.model)
	return nil
}

// openResiduals passes over a residual that is missing, or that belongs to another model.
func (e *encoder) openResiduals() (err error) {
	if !e.isUpdate() {
		return nil
	}
	if info, err := os.Stat(e.Residual); err == nil && info.Size() == e.baseLayout.residualSize {
		e.residual, err = os.Open(e.Residual)
		if err != nil {
			return err
		}
	}
	e.nextResidual, err = createFile(e.NextResidual, "")
	if err != nil {
		return err
	}
	return e.nextResidual.Truncate(e.baseLayout.residualSize) // What stays exact leaves zeros.
}

func (e *encoder) close() (err error) {
	for _, file := range []*os.File{e.stream, e.decoded, e.residual, e.nextResidual} {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	return errors.Join(err, os.RemoveAll(e.rewritten))
}

func (e *encoder) write(data []byte) error {
	_, err := e.stream.WriteAt(data, e.size)
	e.size += int64(len(data))
	return err
}

func (e *encoder) encodeFile(ctx context.Context, number uint32, pairings []pairing) (err error) {
	defer e.model.release()
	defer e.base.release()
	file := e.model.list[number]
	head := fileHead{Size: file.size, NameSize: uint16(len(file.name))}
	for _, p := range pairings {
		head.MendCRCs = head.MendCRCs || p.quantized && e.modelLayout.zipped[number]
	}
	if err := e.write(append(appendHead(nil, head), file.name...)); err != nil {
		return err
	}
	if e.Decoded == "" {
		return e.encodePieces(ctx, cut(pairings))
	}
	e.decoded, err = createFile(e.Decoded, file.name)
	if err != nil {
		return err
	}
	err = e.encodePieces(ctx, cut(pairings))
	if err == nil && head.MendCRCs {
		err = tensorfile.MendCRCs(ctx, e.decoded)
	}
	err = errors.Join(err, e.decoded.Close())
	e.decoded = nil
	return err
}

// encodePieces encodes pieces side by side, and puts them in the stream in order.
func (e *encoder) encodePieces(ctx context.Context, pieces []piece) error {
	turn, turnPassed := 0, sync.NewCond(new(sync.Mutex))
	place := func(i, size int) (offset int64) {
		turnPassed.L.Lock()
		defer turnPassed.L.Unlock()
		for turn != i {
			turnPassed.Wait()
		}
		offset = e.size
		e.size += int64(size)
		turn++
		turnPassed.Broadcast()
		return offset
	}
	// Each piece that is begun must pass the turn on, so the job looks at the context itself.
	return parallel.Do(context.WithoutCancel(ctx), len(e.workspaces), len(pieces), func(worker, i int) error {
		encoded, err := e.encodePiece(&e.workspaces[worker], pieces[i])
		offset := place(i, len(encoded))
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		_, err = e.stream.WriteAt(encoded, offset)
		return err
	})
}
