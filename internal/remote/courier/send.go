package courier

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/fedsub/fedsub/aggregate/codec"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// Model is a task's model.
type Model struct {
	// Local is its path here, and Far its path on the machine. They are empty if the task has none.
	Local, Far string
	// Trained means that the task makes an update of it. Any other task gets the exact model.
	Trained bool
	Epoch   int
}

// Send gives the machine a task's model. It comes before Fetch.
func (c *Courier) Send(ctx context.Context, m Model) error {
	c.model, c.modelSum = m.Local, ""
	if m.Local == "" {
		return nil
	}
	size, _, err := executor.SizeOf(m.Local)
	if err != nil {
		return err
	}
	bits := 0
	if m.Trained {
		bits = c.federate.QuantizedBits()
	}
	if !c.federate.Compresses() || bits == 0 && size < leastSize {
		return c.link.Push(ctx, m.Local, m.Far)
	}
	if bits > 0 || c.down.worthCompressing() {
		err := c.sendStream(ctx, m, size, bits)
		if err == nil || !c.plainFilesMayDo(ctx, err) {
			return err
		}
	}
	start, hadItBefore := time.Now(), c.keepsSameFile(m.Local)
	if err := c.link.Push(ctx, m.Local, m.Far); err != nil {
		return err
	}
	if !hadItBefore {
		c.down.notePlain(size, time.Since(start))
	}
	c.keepLinks(m)
	return nil
}

func (c *Courier) sendStream(ctx context.Context, m Model, size int64, bits int) error {
	start := time.Now()
	way, held, err := c.chooseWay(ctx, m, bits == 0)
	if err != nil {
		return err
	}
	if way == Nothing {
		if held.Sum == c.modelSum {
			c.keepLinks(m)
		}
		return nil
	}
	request, err := c.newRequest(m, way, bits)
	if err != nil {
		return err
	}
	defer os.RemoveAll(request.Stream)
	defer os.RemoveAll(request.Decoded)
	streamSize, err := codec.Encode(ctx, request)
	if err != nil {
		return err
	}
	pushed := time.Now()
	if err := c.link.Push(ctx, request.Stream, runner.StreamOf(m.Far)); err != nil {
		return linkError{err}
	}
	onLink := time.Since(pushed)

	decode := runner.DecodeModel{
		Params: m.Far, StandsFor: c.modelSum, Size: size, Files: 2 * MaxFiles, Difference: way == Difference, Quantized: request.Bits > 0,
	}
	held = runner.HeldModel{}
	if err := c.link.Call(ctx, runner.MethodDecodeModel, decode, &held); err != nil {
		return err
	}
	if held.StandsFor != c.modelSum {
		return errors.New("the machine has lost the stream")
	}
	if decode.Quantized {
		c.keep(request.Decoded, Kept{Sum: held.Sum, Epoch: m.Epoch})
	} else {
		c.keepLinks(m)
	}
	if way == Difference {
		c.down.noteDifference(size, streamSize, onLink, time.Since(start))
	}
	return nil
}

// chooseWay asks the machine what it holds, while it works out the checksums at this end.
func (c *Courier) chooseWay(ctx context.Context, m Model, exact bool) (way Way, held runner.HeldModel, err error) {
	asked := make(chan error, 1)
	go func() { asked <- c.link.Call(ctx, runner.MethodDescribeModel, m.Far, &held) }()
	if c.kept.Sum == "" && c.kept.path != "" {
		c.kept.Sum, _ = codec.Sum(ctx, c.kept.path) // Without it there is a full copy.
	}
	sum, err := c.sumOfModel(ctx)
	if err := errors.Join(err, <-asked); err != nil {
		return way, held, err
	}
	return Choose(Wanted{Sum: sum, Exact: exact, Epoch: m.Epoch}, held, c.kept), held, nil
}

func (c *Courier) newRequest(m Model, way Way, bits int) (request codec.Request, err error) {
	request.Model = m.Local
	request.Stream, err = c.freshPath("stream")
	if err != nil || way == FullCopy {
		return request, err
	}
	request.Base = c.kept.path
	if bits > 0 {
		request.Bits, request.Buffers = bits, c.buffers()
		request.Decoded, err = c.freshPath("decoded")
	}
	return request, err
}
