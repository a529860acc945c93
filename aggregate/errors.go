package aggregate

import (
	"errors"
	"fmt"
	"io/fs"
)

// ErrDigest means that a file's size or checksums differ from the digest given for it. On a shared
// filesystem that may be a stale view of a good file. It takes precedence over faults of content.
var ErrDigest = errors.New("the file does not match its recorded size and checksums")

// InputError's Index for the files that are not updates.
const (
	baseIndex  = -1
	stateIndex = -2
)

// InputError is a fault of one file that was read. Err is ErrDigest or wraps it, wraps an
// *fs.PathError if the system could not read the file, and otherwise describes bad content.
type InputError struct {
	Index  int    // into Request.Inputs; -1 for Request.Base and Check's like, -2 for Request.State
	Path   string // as it was given
	Tensor string // empty unless one tensor is at fault
	Err    error
	// OfBase means that the fault is not the update's but that of its Input.Base, which Path then names.
	// Index is the first input that has that base.
	OfBase bool
}

func (e *InputError) Error() string {
	var system *fs.PathError
	switch {
	case errors.As(e.Err, &system) && system.Path == e.Path:
		return e.Err.Error()
	case e.Tensor != "":
		return fmt.Sprintf("%s: tensor %.200q: %v", e.Path, e.Tensor, e.Err)
	}
	return fmt.Sprintf("%s: %v", e.Path, e.Err)
}

func (e *InputError) Unwrap() error { return e.Err }
