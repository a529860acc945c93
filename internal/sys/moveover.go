package sys

import (
	"errors"
	"io/fs"
	"os"
)

// MoveOver renames a file or a folder, whatever has the new name. Nobody sees a part of either, but for
// a moment there may be neither. What was there passes through the name from+".old".
func MoveOver(from, to string) error {
	if os.Rename(from, to) == nil {
		return nil
	}
	aside := from + ".old"
	_ = os.RemoveAll(aside)
	defer os.RemoveAll(aside)
	if err := os.Rename(to, aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Rename(from, to)
}
