package codec

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
)

// Decoding describes a stream to decode.
type Decoding struct {
	// Base must be the encoder's or, for an update, the model that the encoder's approximates.
	Stream, Base string
	// Output becomes the model, a file or a folder. It must not exist.
	Output string
	// MaxBytes and MaxFiles bound the output. Folders count as files.
	MaxBytes int64
	MaxFiles int
	// Sync has each file flushed to the disk.
	Sync bool
}

// Decode makes a model from a stream, which may be hostile. A wrong base or a damaged stream is an error,
// except in the quantized values of an update, which have no checksum. So check an update as any other.
// If Decode fails, it removes the output.
func Decode(ctx context.Context, d Decoding) error {
	err := refuseExisting(d.Output)
	if err != nil {
		return fmt.Errorf("decode: %w", err)
	}
	err = (&decoder{Decoding: d, workspaces: newWorkspaces(), folders: map[string]bool{}}).run(ctx)
	if err != nil {
		_ = os.RemoveAll(d.Output)
		return fmt.Errorf("decode: %w", err)
	}
	return nil
}

// A decoder counts down its MaxBytes and MaxFiles.
type decoder struct {
	Decoding
	base       *modelFiles
	workspaces []workspace
	folders    map[string]bool
	stream     *os.File

	mu sync.Mutex
	// read is how much of the stream has been given out for decoding, and filled how much of the present file.
	read, filled int64
}

func (d *decoder) run(ctx context.Context) (err error) {
	d.stream, err = os.Open(d.Stream)
	if err != nil {
		return err
	}
	defer d.stream.Close()
	d.base, err = listFiles(d.Base)
	if err != nil {
		return err
	}
	var head streamHead
	switch err := d.readHead(&head); {
	case err != nil:
		return err
	case head.Magic != magic:
		return errors.New("it is no stream of this version")
	case head.Files == 0:
		return errDamaged
	case head.BaseOutline != d.base.outline():
		return errOtherBase
	}
	for range head.Files {
		if err := d.decodeFile(ctx, head.Files == 1); err != nil {
			return err
		}
	}
	if extra, _ := d.stream.ReadAt(make([]byte, 1), d.read); extra > 0 {
		return errDamaged
	}
	return nil
}

// readAt fills data from the stream.
func (d *decoder) readAt(data []byte, offset int64) error {
	_, err := d.stream.ReadAt(data, offset)
	if errors.Is(err, io.EOF) {
		return errDamaged
	}
	return err
}

// readHead reads the next thing in the stream, which has a fixed size.
func (d *decoder) readHead(head any) error {
	data := make([]byte, binary.Size(head))
	if err := d.readAt(data, d.read); err != nil {
		return err
	}
	d.read += int64(len(data))
	_, err := binary.Decode(data, le, head)
	return err
}

// nextFile reads a file's head and name, and counts the file toward the limits.
func (d *decoder) nextFile(isOnlyFile bool) (head fileHead, name string, err error) {
	if err := d.readHead(&head); err != nil {
		return head, "", err
	}
	text := make([]byte, head.NameSize)
	if err := d.readHead(text); err != nil {
		return head, "", err
	}
	name = string(text)
	isWholeModel := name == "" && isOnlyFile
	if head.Size < 0 || !isWholeModel && !validName(name) {
		return head, "", errDamaged
	}
	d.MaxFiles--
	for folder := path.Dir(name); folder != "." && !d.folders[folder]; folder = path.Dir(folder) {
		d.folders[folder] = true
		d.MaxFiles--
	}
	if d.MaxFiles < 0 || head.Size > d.MaxBytes {
		return head, "", errTooLarge
	}
	d.MaxBytes -= head.Size
	return head, name, nil
}

func (d *decoder) decodeFile(ctx context.Context, isOnlyFile bool) error {
	defer d.base.release()
	head, name, err := d.nextFile(isOnlyFile)
	if err != nil {
		return err
	}
	file, err := createFile(d.Output, name)
	if err != nil {
		return err
	}
	d.filled = 0
	group, working := errgroup.WithContext(ctx)
	for i := range min(int64(len(d.workspaces)), head.Size/pieceValues+1) {
		group.Go(func() error { return d.decodePieces(working, &d.workspaces[i], file, head.Size) })
	}
	err = group.Wait()
	if err == nil && head.MendCRCs {
		err = tensorfile.MendCRCs(ctx, file)
	}
	if err == nil && d.Sync {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// decodePieces takes piece after piece, until the file is full.
func (d *decoder) decodePieces(ctx context.Context, w *workspace, file *os.File, size int64) error {
	for ctx.Err() == nil {
		p, found, err := d.nextPiece(size)
		if err != nil || !found {
			return err
		}
		decoded, err := d.decodePiece(w, p)
		if err != nil {
			return err
		}
		if _, err := file.WriteAt(decoded, p.offset); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// foundPiece is a piece of a stream, with where its payload is, and where in the file it goes.
type foundPiece struct {
	pieceHead
	payloadAt, offset int64
}

func (d *decoder) nextPiece(fileSize int64) (p foundPiece, found bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.filled == fileSize {
		return p, false, nil
	}
	if err := d.readHead(&p.pieceHead); err != nil {
		return p, false, err
	}
	if !p.sound() || int64(p.size()) > fileSize-d.filled {
		return p, false, errDamaged
	}
	p.payloadAt, p.offset = d.read, d.filled
	d.read += int64(p.PayloadSize)
	d.filled += int64(p.size())
	return p, true, nil
}
