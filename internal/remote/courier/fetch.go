package courier

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/fedsub/fedsub/aggregate/codec"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// Update is the output of the task whose model was sent last.
type Update struct {
	Attempt runner.Attempt
	// Task has the machine's paths.
	Task executor.Task
	// Local is where the output belongs.
	Local string
	// Size and IsFolder are what the machine says of it, and Limit is the most that it may take here.
	Size, Limit int64
	IsFolder    bool
}

// Fetch brings an update home. A quantized one is the true model plus the change that the task made.
func (c *Courier) Fetch(ctx context.Context, u Update) error {
	quantized := c.federate.QuantizedBits() > 0 && c.model != ""
	worthIt := c.federate.Compresses() && u.Size >= leastSize && c.up.worthCompressing()
	if quantized || worthIt {
		err := c.fetchStream(ctx, u)
		if err == nil || !c.plainFilesMayDo(ctx, err) {
			return err
		}
	}
	start := time.Now()
	err := c.link.Pull(ctx, u.Task.Output, u.Local, u.Size, u.IsFolder)
	if err == nil && u.Size >= leastSize {
		c.up.notePlain(u.Size, time.Since(start))
	}
	return err
}

func (c *Courier) fetchStream(ctx context.Context, u Update) (err error) {
	start := time.Now()
	request := runner.EncodeUpdate{Attempt: u.Attempt, Key: u.Task.Key, Output: u.Task.Output}
	if c.model != "" {
		request.Params, request.Bits, request.Buffers = u.Task.Params, c.federate.QuantizedBits(), c.buffers()
		// A client's errors stay its own, and those of rounds that a fall back has undone are left behind.
		request.Residual = fmt.Sprint(u.Task.State, ".", u.Task.Epoch)
		request.StandsFor, err = c.sumOfModel(ctx)
		if err != nil {
			return err
		}
	}
	var encoded runner.EncodedUpdate
	if err := c.link.Call(ctx, runner.MethodEncodeUpdate, request, &encoded); err != nil {
		return err
	}
	if encoded.Size <= 0 || encoded.Size > u.Limit {
		return fmt.Errorf("the machine has made a stream of %d bytes", encoded.Size)
	}
	stream, err := c.freshPath("stream")
	if err != nil {
		return err
	}
	defer os.Remove(stream)
	pulled := time.Now()
	if err := c.link.Pull(ctx, request.Stream(), stream, encoded.Size, false); err != nil {
		return linkError{err}
	}
	onLink := time.Since(pulled)
	if err := c.decodeUpdate(ctx, stream, encoded, u); err != nil {
		return err
	}
	if encoded.Difference {
		c.up.noteDifference(u.Size, encoded.Size, onLink, time.Since(start))
	}
	if request.Bits == 0 {
		return nil
	}
	if !encoded.Difference {
		c.warnOnce("sends a whole update, since the command changed $FEDSUB_PARAMS or wrote a faulty model")
	}
	// If this fails, one update's rounding errors are lost, which is no reason to fetch it again.
	_ = c.link.Call(ctx, runner.MethodKeepResidual, request, nil)
	return nil
}

func (c *Courier) decodeUpdate(ctx context.Context, stream string, encoded runner.EncodedUpdate, u Update) error {
	staged, err := c.freshPath("update")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staged)
	decoding := codec.Decoding{Stream: stream, Output: staged, MaxBytes: u.Limit, MaxFiles: MaxFiles, Sync: true}
	if encoded.Difference {
		decoding.Base = c.model
	}
	if err := codec.Decode(ctx, decoding); err != nil {
		return err
	}
	return sys.MoveOver(staged, u.Local)
}
