// Package courier carries an attempt's models to its machine, and its updates home, as federate.compress
// asks. Where both ends are known to have the same earlier model, only the difference travels. In any doubt
// the whole model does, and if a stream cannot be made or read, the plain files do.
package courier

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/fedsub/fedsub/aggregate/codec"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/round/closing"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/sys"
)

const (
	// leastSize is the smallest model for which an exact difference is worth its further round trips.
	leastSize = 256 << 10
	// MaxFiles bounds the files of an update's folder.
	MaxFiles = 20_000
)

// Link is the way to the machine. Its methods outlast dropped connections, and pay for what they move.
type Link interface {
	// Call runs a method of package runner.
	Call(ctx context.Context, method string, in, out any) error
	// Push copies a file or a folder to the machine.
	Push(ctx context.Context, local, far string) error
	// Pull copies a file or a folder of at most that size from the machine.
	Pull(ctx context.Context, far, local string, size int64, isFolder bool) error
	// Warn tells the user of something that costs traffic, and does no other harm.
	Warn(text string)
}

// Courier serves one attempt, one task at a time. What it knows ends with its process.
type Courier struct {
	link     Link
	federate *spec.Federate
	// parent is the folder that holds dir, and dir is empty until it is first needed.
	parent, dir string

	// kept is this end's copy of what the machine was last given.
	kept Kept
	// model is the present task's, and modelSum its checksum, if that has been needed.
	model, modelSum string
	// reportedBuffers are the globs of what the command has named as buffers.
	reportedBuffers []string
	down, up        gauge
	warned          bool
}

// New returns a courier that keeps its files under an attempt's scratch folder. federate may be nil.
func New(link Link, federate *spec.Federate, scratch string) *Courier {
	return &Courier{link: link, federate: federate, parent: filepath.Join(scratch, "courier")}
}

// NoteBuffers names tensors that stay exact from now on.
func (c *Courier) NoteBuffers(names []string) {
	if len(names) > 0 {
		c.reportedBuffers = closing.LiteralGlobs(names)
	}
}

func (c *Courier) buffers() []string {
	return slices.Concat(c.federate.Strategy.Buffers, c.reportedBuffers)
}

// Close removes the courier's files.
func (c *Courier) Close() { _ = os.RemoveAll(c.dir) }

// freshPath returns a free path in the courier's own folder. The first call removes the folders of
// earlier ferries. It never makes the scratch folder, which may be that of a deleted run.
func (c *Courier) freshPath(name string) (string, error) {
	if _, err := os.Stat(c.dir); err != nil {
		_ = os.RemoveAll(c.parent)
		if err := os.Mkdir(c.parent, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return "", err
		}
		c.dir, err = os.MkdirTemp(c.parent, "")
		if err != nil {
			return "", err
		}
	}
	path := filepath.Join(c.dir, name)
	return path, os.RemoveAll(path)
}

func (c *Courier) sumOfModel(ctx context.Context) (sum string, err error) {
	if c.modelSum == "" {
		c.modelSum, err = codec.Sum(ctx, c.model)
	}
	return c.modelSum, err
}

// linkError is a failure to move a file, which the plain files would meet too.
type linkError struct{ error }

func (e linkError) Unwrap() error { return e.error }

// plainFilesMayDo reports whether a failed stream is a reason to move the plain files, and says so once.
func (c *Courier) plainFilesMayDo(ctx context.Context, err error) bool {
	if ctx.Err() != nil || errors.As(err, new(linkError)) {
		return false
	}
	if !sys.Full(err) && !errors.Is(err, transport.ErrFull) { // The agent tells of a full disk.
		c.warnOnce("moves a model uncompressed: " + err.Error())
	}
	return true
}

func (c *Courier) warnOnce(text string) {
	if !c.warned {
		c.warned = true
		c.link.Warn(text)
	}
}
