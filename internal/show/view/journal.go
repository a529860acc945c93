package view

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// checkState refuses a state that lacks what its run must have, and so was not written for it.
func checkState(r *store.Run, s *record.State) error {
	lacks := r.Spec.Federate != nil && s.Rounds == nil
	for _, g := range r.Spec.Groups {
		lacks = lacks || s.Groups[g.Name] == nil
	}
	if lacks {
		return &store.DamageError{Run: r.ID, Err: fmt.Errorf("%s is %w: it is not this run's state", r.Path("state"), store.ErrDamaged)}
	}
	return nil
}

// journal reads a run's entries as they come. It starts a bounded way back, so its cost does not
// grow with the length of the run, and opens no file while the state's outbox has all that is new.
type journal struct {
	last    int // the number of the last entry that was given out
	offsets map[string]int64
	ahead   map[int]record.Entry
}

// window is how many entries back a reader starts: about 2 MB of rounds' records at most.
func window(r *store.Run) int {
	if r.Spec.Federate == nil {
		return 50
	}
	return min(max(10_000/len(clients.Selected(&r.Spec, 1)), 10), 500)
}

// next returns the entries that are new, up to those of the state. It leaves out those that are lost
// or damaged. After a failed read it returns none, and a later call has them all.
func (j *journal) next(r *store.Run, s *record.State) (entries []record.Entry, err error) {
	if j.offsets == nil {
		j.last, j.offsets, j.ahead = max(s.LastEntry-window(r), 0), map[string]int64{}, map[int]record.Entry{}
	}
	if s.LastEntry-len(s.Outbox) > j.last {
		if err := j.readFiles(r); err != nil {
			return nil, err
		}
	}
	for _, entry := range s.Outbox {
		if entry.N > j.last {
			j.ahead[entry.N] = entry
		}
	}
	for _, n := range slices.Sorted(maps.Keys(j.ahead)) {
		if n <= s.LastEntry {
			entries = append(entries, j.ahead[n])
			delete(j.ahead, n)
		}
	}
	j.last = max(j.last, s.LastEntry)
	return entries, nil
}

func (j *journal) readFiles(r *store.Run) error {
	names, err := r.Home.FS.List(r.Path("journal"))
	if readFailed(err) {
		return err
	}
	for _, name := range names {
		if err := j.readFile(r.Path("journal", name)); readFailed(err) {
			return err
		}
	}
	return nil
}

// readFailed tells a fault of the filesystem from a file that is missing, or is no plain file.
func readFailed(err error) bool {
	return sys.Transient(err) && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ELOOP)
}

func (j *journal) readFile(path string) error {
	f, size, err := openLog(path)
	if err != nil {
		return err
	}
	defer f.Close()
	offset := j.skip(f, j.offsets[path], size)
	for in := bufio.NewReader(io.NewSectionReader(f, offset, size-offset)); ; {
		line, err := in.ReadBytes('\n')
		if errors.Is(err, io.EOF) { // the rest is still being written
			j.offsets[path] = offset
			return nil
		}
		if err != nil {
			return err
		}
		offset += int64(len(line))
		var entry record.Entry
		if entryNumber(line) > j.last && json.Unmarshal(line, &entry) == nil {
			j.ahead[entry.N] = entry
		}
	}
}

// skip steps back from a file's end, in growing strides, to a place before every entry that is
// new. That may be in the middle of a line, which then does not parse.
func (j *journal) skip(f io.ReaderAt, known, size int64) int64 {
	for stride := int64(16 << 10); size-stride > known; stride *= 2 {
		in := bufio.NewReader(io.NewSectionReader(f, size-stride, stride))
		for n := 0; n == 0; {
			line, err := in.ReadBytes('\n')
			if err != nil {
				break
			}
			n = entryNumber(line)
			if n > 0 && n <= j.last {
				return size - stride
			}
		}
	}
	return known
}

// entryNumber reads a line's number without decoding the rest. It is 0 for what is no entry.
func entryNumber(line []byte) int {
	text, ok := strings.CutPrefix(string(line[:min(len(line), 32)]), `{"n":`)
	text, _, isEntry := strings.Cut(text, `,"time"`)
	if n, err := strconv.Atoi(text); ok && isEntry && err == nil {
		return n
	}
	return 0
}
