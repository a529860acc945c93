package view

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// WholeJournal reads any of a run's entries, one at a time. It keeps only where each one lies,
// because the journal of a long run with many workers is larger than a login node's share of memory.
type WholeJournal struct {
	run *store.Run
	// indexed is how many bytes of each file have been looked through.
	indexed map[string]int64
	// lines has the copies of each entry, by its number. Several hosts may have written one.
	lines  map[int][]journalLine
	outbox []record.Entry
	last   int

	open     logFile
	openPath string
	buffer   []byte
}

type journalLine struct {
	path           string
	offset, length int64
}

// OpenJournal returns a journal that has no entries until its first Update.
func OpenJournal(r *store.Run) *WholeJournal {
	return &WholeJournal{run: r, indexed: map[string]int64{}, lines: map[int][]journalLine{}}
}

// Update makes the entries up to a state readable.
func (j *WholeJournal) Update(s *record.State) error {
	j.Close() // NFS shows what another host has added only to a file that is opened anew
	if firstInOutbox := s.LastEntry - len(s.Outbox) + 1; firstInOutbox > 1 {
		names, err := j.run.Home.FS.List(j.run.Path("journal"))
		if err != nil {
			return err
		}
		for _, name := range names {
			if err := j.index(j.run.Path("journal", name)); err != nil {
				return err
			}
		}
	}
	j.outbox, j.last = s.Outbox, s.LastEntry
	return nil
}

func (j *WholeJournal) index(path string) error {
	f, size, err := openLooseLog(path)
	if err != nil {
		return err
	}
	defer f.Close()
	start := j.indexed[path]
	in := bufio.NewReaderSize(io.NewSectionReader(f, start, size-start), 64<<10)
	for {
		number, length, err := skimLine(in)
		if errors.Is(err, io.EOF) { // the rest is still being written
			return nil
		}
		if err != nil {
			return err
		}
		if number > 0 {
			j.lines[number] = append(j.lines[number], journalLine{path, j.indexed[path], length})
		}
		j.indexed[path] += length
	}
}

// skimLine passes over a line of any length, and returns the number of its entry.
func skimLine(in *bufio.Reader) (number int, length int64, err error) {
	piece, err := in.ReadSlice('\n')
	number, length = entryNumber(piece), int64(len(piece))
	for errors.Is(err, bufio.ErrBufferFull) {
		piece, err = in.ReadSlice('\n')
		length += int64(len(piece))
	}
	return number, length, err
}

// Last is the number of the newest entry.
func (j *WholeJournal) Last() int { return j.last }

// Entry returns nil for an entry that is lost or damaged. It leaves a file open until Close.
func (j *WholeJournal) Entry(number int) (*record.Entry, error) {
	if i := slices.IndexFunc(j.outbox, func(e record.Entry) bool { return e.N == number }); i >= 0 {
		return &j.outbox[i], nil
	}
	for _, line := range j.lines[number] {
		text, err := j.read(line)
		if err != nil {
			return nil, err
		}
		var entry record.Entry
		if json.Unmarshal(text, &entry) == nil {
			return &entry, nil
		}
	}
	return nil, nil
}

func (j *WholeJournal) read(line journalLine) ([]byte, error) {
	if line.path != j.openPath {
		j.Close()
		f, _, err := openLooseLog(line.path)
		if err != nil {
			return nil, err
		}
		j.open, j.openPath = f, line.path
	}
	j.buffer = slices.Grow(j.buffer[:0], int(line.length))[:line.length]
	_, err := j.open.ReadAt(j.buffer, line.offset)
	return j.buffer, err
}

// Close gives up the open file. The journal can still be read afterwards.
func (j *WholeJournal) Close() {
	if j.open != nil {
		_ = j.open.Close()
	}
	j.open, j.openPath = nil, ""
}

// Each visits the entries that follow the one with that number, in order.
func (j *WholeJournal) Each(after int, visit func(*record.Entry) error) error {
	defer j.Close()
	for number := after + 1; number <= j.last; number++ {
		entry, err := j.Entry(number)
		if err == nil && entry != nil {
			err = visit(entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
