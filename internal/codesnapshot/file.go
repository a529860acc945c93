package codesnapshot

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"
)

// stamp tells one version of a file from another.
type stamp struct {
	Size     int64 `json:"size"`
	Modified int64 `json:"modified"` // in nanoseconds since 1970
}

func stampOf(info fs.FileInfo) stamp {
	return stamp{Size: info.Size(), Modified: info.ModTime().UnixNano()}
}

// copyFile writes a new file with the source's bytes, permissions and time, which tools such as make
// go by. It returns the source's stamp from before the copy.
func copyFile(ctx context.Context, source *os.File, target string) (stamp, error) {
	info, err := source.Stat()
	if err != nil {
		return stamp{}, err
	}
	out, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return stamp{}, err
	}
	if err := errors.Join(copyBytes(ctx, out, source), out.Close()); err != nil {
		return stamp{}, err
	}
	return stampOf(info), os.Chtimes(target, time.Time{}, info.ModTime())
}

func copyBytes(ctx context.Context, to, from *os.File) error {
	const piece = 16 << 20
	for ctx.Err() == nil {
		_, err := io.CopyN(to, from, piece)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// within reports whether a relative path is folder itself, or lies inside it.
func within(path, folder string) bool {
	return folder == "." || strings.HasPrefix(path+"/", folder+"/")
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
