package codec

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/weights"
)

const hostileBytes, hostileFiles = 1 << 20, 8

// decodeHostile decodes a stream in an empty folder, and checks that it has kept to the limits.
func decodeHostile(t *testing.T, dir string, stream []byte, base string) error {
	d := Decoding{Stream: dir + "/stream", Base: base, Output: dir + "/output", MaxBytes: hostileBytes, MaxFiles: hostileFiles}
	check(t, errors.Join(os.RemoveAll(d.Output), os.WriteFile(d.Stream, stream, 0o600)))
	err := Decode(t.Context(), d)
	var bytes, files int64
	check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == dir || path == d.Stream {
			return err
		}
		if !strings.HasPrefix(path, d.Output) {
			t.Errorf("it wrote %s", path)
		}
		files++
		if !info.IsDir() {
			bytes += info.Size()
		}
		return nil
	}))
	if bytes > hostileBytes || files > hostileFiles+1 || err != nil && files > 0 {
		t.Errorf("it left %d bytes in %d files, and returned %v", bytes, files, err)
	}
	return err
}

func TestHostileStreamsAreRefused(t *testing.T) {
	start := func(files uint32) []byte { return appendHead(nil, streamHead{magic, new(modelFiles).outline(), files}) }
	file := func(to []byte, name string, size int64) []byte {
		return append(appendHead(to, fileHead{Size: size, NameSize: uint16(len(name))}), name...)
	}
	zeros := func(to []byte, values uint32) []byte {
		return append(appendHead(to, pieceHead{Method: exact, Type: kernel.U8, Values: values, PayloadSize: 2}), repeatedSection, 0)
	}
	onePiece := func(head pieceHead) []byte { return appendHead(file(start(1), "", 64), head) }
	for name, test := range map[string]struct {
		stream []byte
		want   error
	}{
		"a sound one":            {zeros(file(start(1), "", 64), 64), nil},
		"a huge file":            {file(start(1), "", 1<<50), errTooLarge},
		"a negative size":        {file(start(1), "", -1), errDamaged},
		"too much in all":        {file(zeros(file(start(2), "a", 64), 64), "b", hostileBytes), errTooLarge},
		"deep folders":           {file(start(1), strings.Repeat("a/", 100)+"b", 0), errTooLarge},
		"a way out":              {file(start(1), "../out", 0), errDamaged},
		"an absolute name":       {file(start(1), "/out", 0), errDamaged},
		"an escape code":         {file(start(1), "\x1b[2J", 0), errDamaged},
		"a name twice":           {file(file(start(2), "a", 0), "a", 0), fs.ErrExist},
		"more than the file":     {zeros(file(start(1), "", 64), 65), errDamaged},
		"an empty piece":         {zeros(file(start(1), "", 64), 0), errDamaged},
		"bytes after the end":    {append(file(start(1), "", 0), 0), errDamaged},
		"endless files":          {file(start(1<<32-1), "a", 0), errDamaged},
		"a huge payload":         {onePiece(pieceHead{Method: exact, Type: kernel.U8, Values: 64, PayloadSize: 1<<32 - 1}), errDamaged},
		"an unknown type":        {onePiece(pieceHead{Method: exact, Type: 200, Values: 1}), errDamaged},
		"a base that is not":     {onePiece(pieceHead{Method: unchanged, Type: kernel.U8, BaseType: kernel.U8, Values: 64}), errDamaged},
		"codes without any base": {onePiece(pieceHead{Method: fourBits, Type: kernel.F32, Values: 16}), errDamaged},
	} {
		if err := decodeHostile(t, t.TempDir(), test.stream, ""); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	values := around(nil, 300, 1, 1)
	base := mixed(f, weights.Torch, weights.BF16, values, 1)
	for _, format := range []weights.Format{weights.Safetensors, weights.Torch, weights.NPZ} {
		model := mixed(f, format, weights.BF16, around(values, 0, 0.01, 2), 2)
		for _, r := range []Request{{}, {Bits: 8}, {Bits: 4, NextResidual: fresh(f)}} {
			r.Model, r.Base, r.Stream = model, base, fresh(f)
			must(Encode(f.Context(), r))
			f.Add(must(os.ReadFile(r.Stream)))
		}
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, stream []byte) { _ = decodeHostile(t, dir, stream, base) })
}

// The checksums of a stream's pieces keep FuzzDecode from reaching far into these two.

func FuzzSection(f *testing.F) {
	for _, size := range []int{1, 100, 900} {
		f.Add(new(sectionCoder).append(nil, []byte(strings.Repeat("aaaabbc", size))), uint16(7*size-1))
	}
	f.Add(new(sectionCoder).append(nil, append(make([]byte, 300), 1, 0, 2)), uint16(302))
	var coder sectionCoder
	f.Fuzz(func(t *testing.T, section []byte, last uint16) {
		memory := make([]byte, int(last)+1+64)
		data := memory[:int(last)+1]
		_, err := coder.read(data, section)
		if strings.Trim(string(memory[len(data):]), "\x00") != "" {
			t.Error("it wrote past the end")
		}
		if err != nil {
			return
		}
		again := make([]byte, len(data))
		if _, err := coder.read(again, coder.append(nil, data)); err != nil || string(again) != string(data) {
			t.Errorf("what it read does not survive another trip: %v", err)
		}
	})
}

func FuzzAnyFileComesBack(f *testing.F) {
	base := mixed(f, weights.NPZ, weights.F32, around(nil, 20, 1, 1), 1)
	for _, format := range []weights.Format{weights.Safetensors, weights.Torch, weights.NPZ} {
		f.Add(must(os.ReadFile(mixed(f, format, weights.F32, around(nil, 20, 1, 2), 2))))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		model := fresh(t)
		check(t, os.WriteFile(model, file, 0o600))
		if output, _ := travel(t, Request{Model: model, Base: base}, base); !sameBytes(output, model) {
			t.Error("it came back changed")
		}
		// A damaged archive may be refused here, but then by the encoder.
		r := Request{Model: model, Base: base, Bits: 4, Stream: fresh(t), Decoded: fresh(t)}
		if _, err := Encode(t.Context(), r); err == nil {
			d := decoding(t, r.Stream, base)
			if err := Decode(t.Context(), d); err != nil || !sameBytes(d.Output, r.Decoded) {
				t.Errorf("the encoder and the decoder disagree: %v", err)
			}
		}
	})
}
