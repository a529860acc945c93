package tensorfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"unicode/utf8"
)

// A safetensors file is a little-endian uint64 N, N bytes of JSON, and row-major data without gaps.
// Only its own writer aligns or orders anything, so readers expect neither.

const metadataKey = "__metadata__"

type safetensorsEntry struct {
	DType   string  `json:"dtype"`
	Shape   []int   `json:"shape"`
	Offsets []int64 `json:"data_offsets"` // from the start of the data
}

// safetensorsTable is what a header says. Its tensors have no source, and count their offsets from the
// start of the data. Several files may share one, so it is never changed.
type safetensorsTable struct {
	header   []byte
	metadata map[string]string
	tensors  []Tensor // in the order of their data
}

func (f *File) parseSafetensors(b *Budget, length uint64) error {
	source := f.Sources[0]
	if length > maxHeader {
		return fmt.Errorf("the header claims %d bytes; the limit is %d MiB", length, maxHeader>>20)
	}
	start := 8 + int64(length)
	if start > source.Size {
		return fmt.Errorf("%w inside its header", errCutOff)
	}
	header := make([]byte, length)
	if err := source.read(header, 8); err != nil {
		return err
	}
	f.Format = Safetensors
	table, err := b.tableOf(header)
	if err != nil {
		return err
	}
	f.Metadata, f.Tensors = maps.Clone(table.metadata), slices.Clone(table.tensors)
	for i := range f.Tensors {
		f.Tensors[i].Source = source
		f.Tensors[i].offset += start
	}
	next := start
	for _, t := range f.Tensors {
		if t.offset != next {
			return &TensorError{t.Name, errors.New("its data overlaps another tensor's, or leaves a gap")}
		}
		next += t.Bytes()
		if next > source.Size {
			return &TensorError{t.Name, fmt.Errorf("%w: it has %d bytes, and this tensor ends at byte %d", errCutOff, source.Size, next)}
		}
	}
	if next < source.Size {
		return fmt.Errorf("%d stray bytes follow the last tensor", source.Size-next)
	}
	return nil
}

// tableOf parses a header, unless it is the same as the last one, as those of a round's updates are.
func (b *Budget) tableOf(header []byte) (*safetensorsTable, error) {
	const largestKept = 1 << 20
	if last := b.lastTable.Load(); last != nil && bytes.Equal(last.header, header) {
		return last, nil
	}
	table, err := parseTable(header)
	if err == nil && len(header) <= largestKept {
		b.lastTable.Store(table)
	}
	return table, err
}

func parseTable(header []byte) (*safetensorsTable, error) {
	table := &safetensorsTable{header: header}
	err := eachField(header, func(name string, value json.RawMessage) error {
		if name == metadataKey {
			if len(value) > maxHeader/4 || json.Unmarshal(value, &table.metadata) != nil {
				return errors.New("__metadata__ must map strings to strings, within 8 MiB")
			}
			return nil
		}
		t, err := safetensorsTensor(value)
		if err != nil {
			return &TensorError{name, err}
		}
		t.Name = name
		table.tensors = append(table.tensors, t)
		return nil
	})
	slices.SortStableFunc(table.tensors, func(a, b Tensor) int {
		return cmp.Or(cmp.Compare(a.offset, b.offset), cmp.Compare(a.Len(), b.Len()))
	})
	return table, err
}

func safetensorsTensor(value json.RawMessage) (t Tensor, err error) {
	var entry safetensorsEntry
	if len(value) > 64<<10 || json.Unmarshal(value, &entry) != nil || entry.Shape == nil || len(entry.Offsets) != 2 {
		return t, errors.New("its entry needs a dtype, a shape and two data_offsets")
	}
	t.DType, err = NamedType(entry.DType)
	if err != nil {
		return t, err
	}
	if _, err := CountValues(entry.Shape); err != nil {
		return t, err
	}
	t.Shape, t.offset = entry.Shape, entry.Offsets[0]
	if t.offset < 0 || t.offset > 8*maxValues || entry.Offsets[1] != t.offset+t.Bytes() {
		return t, fmt.Errorf("data_offsets %v do not fit shape %v of %s", entry.Offsets, t.Shape, t.DType)
	}
	return t, nil
}

// eachField visits a JSON object's fields in order. Unlike decoding into a map, it shows repeated
// names and stops at a limit.
func eachField(object []byte, visit func(name string, value json.RawMessage) error) error {
	malformed := errors.New("the table of tensors is not a valid JSON object")
	in := json.NewDecoder(bytes.NewReader(object))
	if open, err := in.Token(); err != nil || open != json.Delim('{') || !utf8.Valid(object) {
		return malformed
	}
	var value json.RawMessage
	for n := 0; in.More(); n++ {
		if n > maxTensors {
			return errTooMany
		}
		key, err := in.Token()
		name, ok := key.(string)
		if err != nil || !ok || in.Decode(&value) != nil {
			return malformed
		}
		if err := visit(name, value); err != nil {
			return err
		}
	}
	if _, err := in.Token(); err != nil {
		return malformed
	}
	if _, err := in.Token(); !errors.Is(err, io.EOF) {
		return malformed
	}
	return nil
}

// laySafetensors aligns every tensor, as the library does, by padding the header to a multiple of
// eight bytes and putting wider types first.
func (w *Writer) laySafetensors(frame Frame) error {
	slices.SortStableFunc(w.extents, func(a, b extent) int { return cmp.Compare(b.width, a.width) })
	metadata := map[string]string{"format": "pt"} // some versions of transformers insist on it
	maps.Copy(metadata, frame.Metadata)
	header := appendJSON([]byte(`12345678{"`+metadataKey+`":`), metadata)
	for i := range w.extents {
		e := &w.extents[i]
		t := &w.tensors[e.tensor]
		if t.Name == metadataKey {
			return &TensorError{t.Name, errors.New("safetensors reserves this name")}
		}
		e.offset, w.size = w.size, w.size+e.size
		header = append(appendJSON(append(header, ','), t.Name), ':')
		header = appendJSON(header, safetensorsEntry{t.DType.String(), append([]int{}, t.Shape...), []int64{e.offset, w.size}})
	}
	for header = append(header, '}'); len(header)%8 != 0; {
		header = append(header, ' ')
	}
	if len(header) > maxHeader {
		return fmt.Errorf("the header would be over %d MiB", maxHeader>>20)
	}
	le.PutUint64(header, uint64(len(header)-8))
	for i := range w.extents {
		w.extents[i].offset += int64(len(header))
	}
	w.size += int64(len(header))
	w.literals = []literal{{data: header}}
	return nil
}

func appendJSON(b []byte, value any) []byte {
	text, _ := json.Marshal(value) // only strings and integers get here
	return append(b, text...)
}
