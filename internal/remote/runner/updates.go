package runner

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/fedsub/fedsub/aggregate/codec"
)

// The methods that move an update as its difference from the model. Each is safe to repeat. Older
// servers lack them.
const (
	// MethodEncodeUpdate takes an EncodeUpdate, and returns an EncodedUpdate. A task's update is
	// encoded once, so all who ask get the same stream.
	MethodEncodeUpdate = "update-encode"
	// MethodKeepResidual takes the same EncodeUpdate, once its stream has been decoded. Only then does
	// what that stream has rounded away replace what the client's last one did.
	MethodKeepResidual = "update-keep-residual"
)

// EncodeUpdate asks for a finished task's output as a stream, at the path that Stream returns.
type EncodeUpdate struct {
	Attempt
	Key    string `json:"key"`
	Output string `json:"output"`
	// Params is the task's model, if it had one, and StandsFor the checksum of the ferry's.
	Params    string `json:"params,omitempty"`
	StandsFor string `json:"stands_for,omitempty"`
	// Bits and Buffers are as in a codec.Request.
	Bits    int      `json:"bits,omitempty"`
	Buffers []string `json:"buffers,omitempty"`
	// Residual is the same for the tasks that carry rounding errors over to each other.
	Residual string `json:"residual,omitempty"`
}

// EncodedUpdate describes the stream.
type EncodedUpdate struct {
	Size int64 `json:"size"`
	// Difference means that the task's model is the stream's base.
	Difference bool `json:"difference,omitempty"`
}

// The files of an encoded update's folder, which appears whole.
const (
	updateStream   = "stream"
	updateResidual = "residual"
	updateReply    = "reply.json"
)

func (u EncodeUpdate) folder() string { return path.Join(u.OrderDir(u.Key), "encoded") }

// Stream is the path of the encoded update.
func (u EncodeUpdate) Stream() string { return path.Join(u.folder(), updateStream) }

func (u EncodeUpdate) residual() string {
	return path.Join(u.Dir(), "residuals", orderFolder(u.Residual))
}

func (s *Server) encodeUpdate(ctx context.Context, u EncodeUpdate) (encoded EncodedUpdate, err error) {
	defer s.lockModel(u.Params)()
	folder := s.path(u.folder())
	if load(filepath.Join(folder, updateReply), &encoded) == nil {
		return encoded, nil
	}
	staged := stagingOf(folder)
	defer os.RemoveAll(staged)
	if err := errors.Join(os.RemoveAll(staged), os.Mkdir(staged, 0o700)); err != nil {
		return encoded, err
	}
	encoded, err = s.writeUpdate(ctx, u, staged)
	if err != nil {
		return encoded, err
	}
	if err := save(filepath.Join(staged, updateReply), encoded); err != nil {
		return encoded, err
	}
	return encoded, os.Rename(staged, folder)
}

// writeUpdate encodes the update into a folder, as tightly as the model that is there allows.
func (s *Server) writeUpdate(ctx context.Context, u EncodeUpdate, folder string) (EncodedUpdate, error) {
	var held HeldModel
	if u.Params != "" {
		held = describe(ctx, s.path(u.Params))
	}
	exact := codec.Request{Model: s.path(u.Output), Stream: filepath.Join(folder, updateStream)}
	if u.Bits > 0 && held.Sum != "" && held.StandsFor == u.StandsFor {
		quantized := exact
		quantized.Base, quantized.Bits, quantized.Buffers = s.path(u.Params), u.Bits, u.Buffers
		quantized.Residual, quantized.NextResidual = s.path(u.residual()), filepath.Join(folder, updateResidual)
		// A faulty update fails here. It then goes home as it is, where the agent says what is wrong with it.
		if size, err := codec.Encode(ctx, quantized); err == nil {
			return EncodedUpdate{Size: size, Difference: true}, nil
		}
	}
	if held.Sum != "" && held.Sum == u.StandsFor {
		exact.Base = s.path(u.Params)
	}
	size, err := codec.Encode(ctx, exact)
	return EncodedUpdate{Size: size, Difference: exact.Base != ""}, err
}

func (s *Server) keepResidual(_ context.Context, u EncodeUpdate) (ok bool, err error) {
	defer s.lockModel(u.Params)()
	kept := s.path(u.residual())
	if err := os.Mkdir(filepath.Dir(kept), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return false, err
	}
	// It is missing if the update was exact, or if an earlier call has moved it.
	err = os.Rename(filepath.Join(s.path(u.folder()), updateResidual), kept)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	dropOldResiduals(filepath.Dir(kept))
	return true, nil
}

// dropOldResiduals bounds the disk that a worker with many clients takes.
func dropOldResiduals(dir string) {
	const alwaysKept, moreUpToBytes = 2, 4 << 30
	entries, _ := os.ReadDir(dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for newer, file := range files {
		total += file.Size()
		if newer >= alwaysKept && total > moreUpToBytes {
			_ = os.Remove(filepath.Join(dir, file.Name()))
		}
	}
}
