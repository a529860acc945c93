// Package archive keeps folders of small files in one zip file. Nothing in it is compressed, so
// that any part of any file can be read in place.
package archive

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// ErrNotPlain means that a folder holds a link, a pipe or the like, which an archive cannot keep.
var ErrNotPlain = errors.New("neither a plain file nor a folder")

// Write makes an archive of those folders in root. One that is missing is left out.
func Write(ctx context.Context, to io.Writer, root string, folders []string) error {
	out := zip.NewWriter(to)
	add := func(path string, entry fs.DirEntry, err error) error {
		if err != nil || ctx.Err() != nil {
			return errors.Join(err, context.Cause(ctx))
		}
		return addEntry(out, root, path, entry)
	}
	for _, folder := range folders {
		path := filepath.Join(root, folder)
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := filepath.WalkDir(path, add); err != nil {
			return err
		}
	}
	return out.Close()
}

func addEntry(out *zip.Writer, root, path string, entry fs.DirEntry) error {
	if !entry.IsDir() && !entry.Type().IsRegular() {
		return fmt.Errorf("%s is %w", path, ErrNotPlain)
	}
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &zip.FileHeader{Method: zip.Store, Modified: info.ModTime()}
	header.SetMode(info.Mode())
	header.Name, err = filepath.Rel(root, path)
	if err != nil {
		return err
	}
	if entry.IsDir() {
		header.Name += "/"
	}
	content, err := out.CreateHeader(header)
	if err != nil || entry.IsDir() {
		return err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(content, file)
	return err
}
