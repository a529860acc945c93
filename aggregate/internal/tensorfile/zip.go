package tensorfile

import (
	"archive/zip"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
)

const maxMembers = 4 * maxTensors // an optimizer's tensors may lie beside the model's

// zipEntry is a member whose bytes are known to be inside the file, and no other member's.
type zipEntry struct {
	*zip.File
	offset int64
}

func (e zipEntry) packed() int64 { return int64(e.CompressedSize64) }

// directoryGuard bounds what archive/zip reads and allocates for a directory.
type directoryGuard struct {
	source *Source
	left   int
}

var errDirectory = fmt.Errorf("the zip directory is over %d MiB or %d members", maxHeader>>20, maxMembers)

func (g *directoryGuard) ReadAt(p []byte, offset int64) (int, error) {
	g.left -= len(p)
	if g.left < 0 {
		return 0, errDirectory
	}
	n, err := g.source.ReadAt(p, offset)
	// archive/zip sizes a slice by the count in the zip64 end record.
	if n == zip64EndSize && bytes.HasPrefix(p, []byte("PK\x06\x06")) && le.Uint64(p[32:]) > maxMembers {
		return 0, errDirectory
	}
	return n, err
}

func (f *File) parseZip() error {
	entries, err := listZip(f.Sources[0])
	var system *fs.PathError
	if errors.As(err, &system) || errors.Is(err, errDirectory) {
		return err
	} else if err != nil {
		return fmt.Errorf("the zip archive is cut off or damaged: %w", err)
	}
	for _, e := range entries {
		if folder, name, _ := strings.Cut(e.Name, "/"); name == "data.pkl" {
			return f.parseTorch(entries, folder+"/")
		}
	}
	return f.parseNPZ(entries)
}

// listZip returns the members in the order of their data.
func listZip(source *Source) ([]zipEntry, error) {
	guard := &directoryGuard{source, maxHeader}
	archive, err := zip.NewReader(guard, source.Size)
	if err != nil {
		return nil, err
	}
	guard.left = maxHeader // for the local headers, which are shorter
	entries := make([]zipEntry, 0, len(archive.File))
	for _, file := range archive.File {
		if strings.HasSuffix(file.Name, "/") {
			continue
		}
		offset, err := file.DataOffset()
		if err != nil {
			return nil, err
		}
		if offset > source.Size || file.CompressedSize64 > uint64(source.Size-offset) ||
			file.Method == zip.Store && file.CompressedSize64 != file.UncompressedSize64 {
			return nil, fmt.Errorf("member %.200q has an impossible size", file.Name)
		}
		entries = append(entries, zipEntry{file, offset})
	}
	slices.SortStableFunc(entries, func(a, b zipEntry) int { return cmp.Compare(a.offset, b.offset) })
	for i := 1; i < len(entries); i++ {
		if before := entries[i-1]; before.offset+before.packed() >= entries[i].offset {
			return nil, fmt.Errorf("member %.200q overlaps the next", before.Name)
		}
	}
	return entries, nil
}

func (e zipEntry) reader(source *Source) io.Reader {
	return io.NewSectionReader(source, e.offset, e.packed())
}
