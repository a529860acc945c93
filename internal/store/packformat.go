package store

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"github.com/fedsub/fedsub/internal/sys"
)

// An older build would take a packed run's workers for lost. So for as long as a run of format 1 is
// packed, its run.json gives format 2, which those builds refuse. Its agents may be such a build, so
// unpacking brings back the very bytes.
const (
	unpackedOpening = "{\n \"format\": 1,\n"
	packedOpening   = "{\n \"format\": 2, \"unpacked_format\": 1,\n"
)

func (p *packer) raiseFormat() error {
	found, err := p.replaceOpening(unpackedOpening, packedOpening)
	if err != nil || found || p.Format > 1 {
		return err
	}
	current, err := p.Home.Run(p.ID)
	if err == nil && current.UnpackedFormat == 0 {
		return fmt.Errorf("%s has been edited, so it cannot be marked as packed", p.Path("run.json"))
	}
	return err
}

func (p *packer) restoreFormat() error {
	_, err := p.replaceOpening(packedOpening, unpackedOpening)
	return err
}

// replaceOpening rewrites run.json if it begins with old, and reports whether it did begin so.
func (p *packer) replaceOpening(old, replacement string) (found bool, err error) {
	path, staged := p.Path("run.json"), p.inScratch(p.Home.Nonce()+".json")
	file, err := sys.OpenFile(p.files, path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	opening, err := io.ReadAll(io.LimitReader(file, int64(len(old))))
	if err != nil || !bytes.Equal(opening, []byte(old)) {
		return false, err
	}
	err = sys.CreateWith(p.files, staged, func(to io.Writer) error {
		_, err := io.Copy(to, io.MultiReader(bytes.NewReader([]byte(replacement)), file))
		return err
	})
	if err != nil {
		return true, err
	}
	// The record's time tells upkeep when the run's other files were last renewed.
	if info, err := os.Stat(path); err == nil {
		_ = os.Chtimes(staged, info.ModTime(), info.ModTime())
	}
	if err := p.files.Rename(staged, path); err != nil {
		return true, err
	}
	return true, p.files.SyncDir(p.Path())
}
