package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	blocksAhead = 8               // per transfer: twice what ssh itself keeps in flight
	span        = 128 * blockSize // how much of a partial copy is compared at a time
)

// Progress is told how many of a file's bytes are in place, whether sent or found there. It may be
// nil. One transfer's calls do not overlap.
type Progress = func(done, total int64)

// Push copies a local file to the far end, creating folders as needed. If the same content is there,
// nothing is sent; what a broken transfer left is checked block by block and kept. The copy gets its
// name only when it is whole and its checksum matches. Run one transfer to a name at a time.
func (c *Conn) Push(ctx context.Context, local, remote string, progress Progress) error {
	if err := c.push(ctx, local, remote, progress, nil); err != nil {
		return fmt.Errorf("push %s: %w", local, err)
	}
	return nil
}

// push compresses only if it is given a speed to go by.
func (c *Conn) push(ctx context.Context, local, remote string, progress Progress, speed *linkSpeed) error {
	local, err := filepath.EvalSymlinks(local)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(filepath.Dir(local))
	if err != nil {
		return err
	}
	defer root.Close()
	near := nearDisk(root)
	t := transfer{from: file{near, filepath.Base(local)}, to: file{c, remote}, limit: 1 << 62, window: c.window, speed: speed}
	t.progress = progress
	return t.run(ctx, near)
}

// Pull is Push the other way, and the copy is durable when it returns. The local folder must exist. A
// missing file is an fs.ErrNotExist, and one of more than maxBytes an ErrTooLarge.
func (c *Conn) Pull(ctx context.Context, remote, local string, maxBytes int64, progress Progress) error {
	root, err := os.OpenRoot(filepath.Dir(local))
	if err == nil {
		defer root.Close()
		err = c.pull(ctx, remote, root, filepath.Base(local), "", maxBytes, progress)
	}
	if err != nil {
		return fmt.Errorf("pull %s: %w", remote, err)
	}
	return nil
}

func (c *Conn) pull(ctx context.Context, remote string, root *os.Root, name, writer string, maxBytes int64, progress Progress) error {
	near := nearDisk(root)
	near.writer = writer
	t := transfer{from: file{c, remote}, to: file{near, name}, writer: writer, limit: maxBytes, window: c.window}
	t.progress = progress
	return t.run(ctx, near)
}

// Size returns the bytes of a far file, or zero if there is none.
func (c *Conn) Size(ctx context.Context, remote string) (int64, error) {
	a, err := c.do(ctx, request{Op: opStat, Name: remote}, nil)
	return a.Size, err
}

// ReadFrom returns up to limit bytes of a far file, from offset on; none if it ends there.
func (c *Conn) ReadFrom(ctx context.Context, remote string, offset int64, limit int) ([]byte, error) {
	var data []byte
	for len(data) < limit {
		size := min(limit-len(data), blockSize)
		a, err := c.do(ctx, request{Op: opRead, Name: remote, Offset: offset + int64(len(data)), Size: int64(size)}, nil)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", remote, err)
		}
		data = append(data, a.data...)
		recycle(a.data)
		if len(a.data) < size {
			break
		}
	}
	return data, nil
}

// A side is a disk, here or across a Conn.
type side interface {
	do(ctx context.Context, r request, data []byte) (answer, error)
}

type file struct {
	side side
	name string
}

func (f file) do(ctx context.Context, r request, data []byte) (answer, error) {
	r.Name = f.name
	return f.side.do(ctx, r, data)
}

type transfer struct {
	from, to file
	writer   string
	limit    int64
	window   chan struct{}
	// speed is nil unless blocks may be compressed.
	speed *linkSpeed
	tally
}

// run tries again if the source is replaced under it, as a heartbeat often is.
func (t *transfer) run(ctx context.Context, near *disk) (err error) {
	for range 3 {
		err = errors.Join(t.try(ctx), near.release())
		if !errors.Is(err, ErrChanged) {
			break
		}
	}
	return err
}

func (t *transfer) try(ctx context.Context) error {
	source, err := t.from.do(ctx, request{Op: opStat}, nil)
	switch {
	case err != nil:
		return err
	case source.Other:
		return errors.New("not a regular file")
	case !source.Found:
		return fs.ErrNotExist
	case source.Size < 0 || source.Size > t.limit:
		return fmt.Errorf("%d bytes is %w of %d", source.Size, ErrTooLarge, t.limit)
	}
	t.done, t.size = 0, source.Size
	target, err := t.to.do(ctx, request{Op: opStat}, nil)
	if err != nil {
		return err
	}
	if !target.Unpacks {
		t.speed = nil
	}
	same, err := t.same(ctx, source, target)
	if err != nil {
		return err
	}
	if same {
		if source.Exec != target.Exec {
			_, err = t.to.do(ctx, request{Op: opChmod, Exec: source.Exec}, nil)
		}
		t.advance(t.size)
		return err
	}

	publish := request{Op: opPublish, Size: t.size, Sum: source.Sum, Exec: source.Exec}
	if t.size <= blockSize {
		return t.moveBlock(ctx, 0, publish)
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error {
		whole, err := t.from.do(groupCtx, request{Op: opSum, Size: t.size}, nil)
		if err == nil && whole.Inode != source.Inode {
			return ErrChanged // The source may grow meanwhile, as a log does, but must stay the same file.
		}
		publish.Sum = whole.Sum
		return err
	})
	group.Go(func() error { return t.moveBlocks(groupCtx, target.Partial) })
	if err := group.Wait(); err != nil {
		return err
	}
	_, err = t.to.do(ctx, publish, nil)
	return err
}

// same reports whether the target already has the source's content. It stops at the first difference.
func (t *transfer) same(ctx context.Context, source, target answer) (bool, error) {
	if !target.Found || target.Size != t.size {
		return false, nil
	}
	if t.size <= blockSize {
		return source.Sum == target.Sum, nil
	}
	for offset := int64(0); offset < t.size; offset += span {
		theirs, ours, err := t.sums(ctx, t.to, offset)
		if err != nil || !bytes.Equal(theirs, ours) {
			return false, err
		}
	}
	return true, nil
}

// sums returns the block checksums of one span of a copy and of the source.
func (t *transfer) sums(ctx context.Context, copied file, offset int64) (ofCopy, ofSource []byte, err error) {
	r := request{Op: opSums, Offset: offset, Size: min(span, t.size-offset)}
	var a, b answer
	var group errgroup.Group
	group.Go(func() (err error) { a, err = copied.do(ctx, r, nil); return err })
	group.Go(func() (err error) { b, err = t.from.do(ctx, r, nil); return err })
	err = group.Wait()
	return a.data, b.data, err
}

// moveBlocks sends each block that the partial copy, of the given size, does not already hold.
func (t *transfer) moveBlocks(ctx context.Context, partialSize int64) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(blocksAhead)
	var kept, wanted []byte
	for offset := int64(0); offset < t.size && groupCtx.Err() == nil; offset += blockSize {
		if offset%span == 0 && offset < partialSize {
			var err error
			kept, wanted, err = t.sums(groupCtx, file{t.to.side, partial(t.to.name + t.writer)}, offset)
			if err != nil {
				group.Go(func() error { return err })
				break
			}
		}
		if len(kept) >= sumSize && len(wanted) >= sumSize {
			there := bytes.Equal(kept[:sumSize], wanted[:sumSize])
			kept, wanted = kept[sumSize:], wanted[sumSize:]
			if there {
				t.advance(min(blockSize, t.size-offset))
				continue
			}
		}
		group.Go(func() error { return t.moveBlock(groupCtx, offset, request{Op: opWrite, Offset: offset}) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// moveBlock reads the block at offset and hands it to the target with the request.
func (t *transfer) moveBlock(ctx context.Context, offset int64, write request) error {
	size := min(blockSize, t.size-offset)
	if size > blockSize/8 { // small files need not queue behind a model
		select {
		case t.window <- struct{}{}:
			defer func() { <-t.window }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	block, err := t.from.do(ctx, request{Op: opRead, Offset: offset, Size: size}, nil)
	if err != nil {
		return err
	}
	if int64(len(block.data)) != size {
		return ErrChanged
	}
	if t.speed != nil {
		if t.speed.begin(time.Now()) {
			block.data, write.Packed = pack(block.data)
		}
		defer func() { t.speed.end(time.Now(), int(size)) }()
	}
	if _, err := t.to.do(ctx, write, block.data); err != nil {
		return err
	}
	t.advance(size)
	return nil
}
