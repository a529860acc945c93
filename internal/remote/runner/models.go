package runner

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"

	"github.com/fedsub/fedsub/aggregate/codec"
	"github.com/fedsub/fedsub/internal/sys"
)

// The methods that move a model as its difference from an earlier one. Each is safe to repeat.
// Older servers lack them.
const (
	// MethodDescribeModel takes the path of a slot's model, and returns a HeldModel.
	MethodDescribeModel = "model-describe"
	// MethodDecodeModel takes a DecodeModel, and returns a HeldModel.
	MethodDecodeModel = "model-decode"
)

// HeldModel describes the model in a slot by checksums, as from codec.Sum. They are empty if there is none.
type HeldModel struct {
	// Sum is that of its bytes as they are now.
	Sum string `json:"sum,omitempty"`
	// StandsFor is that of the run's model: the same as Sum, unless this one is a quantized copy of it.
	StandsFor string `json:"stands_for,omitempty"`
}

// DecodeModel replaces a slot's model with what the stream at StreamOf(Params) gives.
type DecodeModel struct {
	Params string `json:"params"`
	// StandsFor is the checksum of the model that was encoded, and Size and Files are its own.
	StandsFor string `json:"stands_for"`
	Size      int64  `json:"size"`
	Files     int    `json:"files"`
	// Difference means that the model which is there now is the stream's base.
	Difference bool `json:"difference,omitempty"`
	Quantized  bool `json:"quantized,omitempty"`
}

// These files lie beside a slot's model, and go with it when the slot is emptied.

// StreamOf is where to put the stream for a slot's model.
func StreamOf(params string) string  { return params + "-stream" }
func originOf(params string) string  { return params + "-origin.json" }
func stagingOf(params string) string { return params + "-new" }

// lockModel keeps a repeated call from running beside the first, which may not have seen its end yet.
func (s *Server) lockModel(params string) (unlock func()) {
	entry, _ := s.modelLocks.LoadOrStore(params, new(sync.Mutex))
	lock := entry.(*sync.Mutex)
	lock.Lock()
	return lock.Unlock
}

func (s *Server) describeModel(ctx context.Context, params string) (HeldModel, error) {
	defer s.lockModel(params)()
	return describe(ctx, s.path(params)), ctx.Err()
}

// describe reads the whole model, since the command may have changed it.
func describe(ctx context.Context, params string) HeldModel {
	sum, err := codec.Sum(ctx, params)
	if err != nil {
		return HeldModel{}
	}
	var noted HeldModel
	if load(originOf(params), &noted) == nil && noted.Sum == sum {
		return noted
	}
	return HeldModel{Sum: sum, StandsFor: sum}
}

func (s *Server) decodeModel(ctx context.Context, d DecodeModel) (held HeldModel, err error) {
	defer s.lockModel(d.Params)()
	params := s.path(d.Params)
	stream, staged := StreamOf(params), stagingOf(params)
	if _, err := os.Stat(stream); errors.Is(err, fs.ErrNotExist) {
		return describe(ctx, params), ctx.Err() // An earlier call has done the work.
	}
	defer func() {
		_ = os.RemoveAll(staged)
		if ctx.Err() == nil { // A call that was cut off will be repeated.
			_ = os.Remove(stream)
		}
	}()
	_ = os.RemoveAll(staged)
	decoding := codec.Decoding{Stream: stream, Output: staged, MaxBytes: d.Size, MaxFiles: d.Files}
	if d.Difference {
		decoding.Base = params
	}
	if err := codec.Decode(ctx, decoding); err != nil {
		return held, err
	}
	held.StandsFor = d.StandsFor
	held.Sum, err = codec.Sum(ctx, staged)
	if err != nil {
		return held, err
	}
	if !d.Quantized && held.Sum != held.StandsFor {
		return held, errors.New("the decoded model does not match its checksum")
	}
	// The stream goes first, so that it is never decoded against its own result. The note holds
	// only for a model with its checksum, so it may be there before that model is.
	if err := errors.Join(os.Remove(stream), save(originOf(params), held)); err != nil {
		return held, err
	}
	return held, sys.MoveOver(staged, params)
}
