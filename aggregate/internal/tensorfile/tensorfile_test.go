package tensorfile

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/internal/pickle"
)

func safetensorsFile(header string, data int) []byte {
	return slices.Concat(le.AppendUint64(nil, uint64(len(header))), []byte(header), make([]byte, data))
}

func entry(name string, count, begin, end int) string {
	return fmt.Sprintf(`%q:{"dtype":"U8","shape":[%d],"data_offsets":[%d,%d]}`, name, count, begin, end)
}

// torchView is a file with one view of a storage of four float32 values.
func torchView(first int64, shape, strides pickle.Tuple) zipped {
	call := rebuildCall(&Tensor{Shape: []int{4}, Place: Place{DType: kernel.F32}}, "0")
	call.Args[1], call.Args[2], call.Args[3] = first, shape, strides
	return zipped{"x/data.pkl": pickle.Encode(&pickle.Dict{Items: []pickle.Item{{Key: "w", Value: call}}}), "x/data/0": make([]byte, 16)}
}

func npyFile(shape string, data int) zipped {
	header := "{'descr': '<f4', 'fortran_order': False, 'shape': " + shape + "}"
	return zipped{"w.npy": slices.Concat(le.AppendUint16([]byte(npyMagic+"\x01\x00"), uint16(len(header))), []byte(header), make([]byte, data))}
}

func TestMalformedFilesAreRefused(t *testing.T) {
	n := func(x int64) pickle.Tuple { return pickle.Tuple{x} }
	manyMembers := slices.Concat([]byte("PK\x03\x04"), make([]byte, 100), pack(nil, "PK\x06\x06", []int64{44, 0}, uint32(0), []int64{1 << 40, 1 << 40, 0, 0},
		"PK\x06\x07", uint32(0), int64(104), uint32(1), "PK\x05\x06", []uint16{0, 0, 0xffff, 0xffff}, []uint32{0, 0}, uint16(0)))
	for _, c := range []struct {
		words string
		data  []byte
	}{
		{"empty", []byte{}},
		{"not a weight file", []byte("<html>")},
		{"Git LFS", []byte("version https://git-lfs.github.com/spec/v1")},
		{"bare pickle", []byte("\x80\x04}.")},
		{"the limit is 32 MiB", append(le.AppendUint64(nil, 1<<50), '{')},
		{"cut off inside its header", safetensorsFile("{}      ", 0)[:12]},
		{"valid JSON", safetensorsFile("{}\x00", 0)},
		{"valid JSON", safetensorsFile("{\"\xff\":1}", 0)},
		{"occurs twice", safetensorsFile("{"+entry("a", 1, 0, 1)+","+entry("a", 1, 1, 2)+"}", 2)},
		{"overlaps", safetensorsFile("{"+entry("a", 2, 0, 2)+","+entry("b", 1, 1, 2)+"}", 2)},
		{"gap", safetensorsFile("{"+entry("a", 1, 1, 2)+"}", 2)},
		{"stray bytes", safetensorsFile("{"+entry("a", 1, 0, 1)+"}", 2)},
		{"do not fit", safetensorsFile("{"+entry("a", 2, 0, 1)+"}", 1)},
		{"negative or too large", safetensorsFile(`{"a":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]}}`, 0)},
		{"needs a dtype, a shape", safetensorsFile(`{"a":{"dtype":"U8","shape":null,"data_offsets":[0,1]}}`, 1)},
		{"strings to strings", safetensorsFile(`{"__metadata__":{"a":1}}`, 0)},
		{"weight_map", []byte(`{"hidden_size": 768}`)},
		{"in the index's folder", []byte(`{"weight_map":{"a":"../w0/model-00001-of-00001.safetensors"}}`)},
		{"in the index's folder", []byte(`{"weight_map":{"a":"/a"}}`)},
		{"not a weight file", []byte(`{"weight_map":{"a":"model.safetensors.index.json"}}`)},
		{"does not put it in this shard", []byte(`{"weight_map":{"a":"model-00001-of-00002.safetensors"}}`)},
		{"which lacks it", bytes.Replace(must(os.ReadFile(samples+"st_sharded/w1/model.safetensors.index.json")),
			[]byte(`"bn.bias"`), []byte(`"ghost": "model-00001-of-00002.safetensors", "bn.bias"`), 1)},
		{"zip directory is over", manyMembers},
		{"neither torch.save nor numpy.savez", zipped{"notes.txt": nil}.bytes(zip.Store)},
		{"is compressed", torchView(0, n(4), n(1)).bytes(zip.Deflate)},
		{"past the end", torchView(1, n(4), n(1)).bytes(zip.Store)},
		{"past the end", torchView(4, pickle.Tuple{}, pickle.Tuple{}).bytes(zip.Store)},
		{"past the end", torchView(0, n(5), n(1<<62)).bytes(zip.Store)},
		{"malformed", torchView(3, n(2), n(-1)).bytes(zip.Store)},
		{"times larger", torchView(0, n(1<<40), n(0)).bytes(zip.Store)},
		{"do not fit", npyFile("(1,)", 1<<20).bytes(zip.Deflate)},
		{"negative", npyFile("(-1,)", 0).bytes(zip.Store)},
	} {
		if _, err := parseBytes(c.data); err == nil || !strings.Contains(err.Error(), c.words) {
			t.Errorf("%.60q: got %v, want %q", c.data, err, c.words)
		}
	}
}

func TestDamagedCompressedDataIsRefused(t *testing.T) {
	data := npyFile("(1000,)", 4000).bytes(zip.Deflate)
	data[bytes.Index(data, []byte("PK\x01\x02"))+centralCRCAt] ^= 1
	if _, err := must(parseBytes(data)).Audit(t.Context()); !errors.Is(err, errCRC) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyRegularFilesOpen(t *testing.T) {
	dir := t.TempDir()
	must(0, syscall.Mkfifo(filepath.Join(dir, "fifo"), 0o600))
	if _, err := NewBudget(1).OpenSource(dir); err == nil || !strings.Contains(err.Error(), "a folder") {
		t.Errorf("a folder as a file gave %v", err)
	}
	for path, words := range map[string]string{dir: "holds no weights", filepath.Join(dir, "fifo"): "not a regular file"} {
		if _, err := Open(path); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
	if _, err := parseBytes([]byte(`{"weight_map":{"a":"absent"}}`)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing shard gave %v", err)
	}
}

func TestAnyPartOfAnyViewReads(t *testing.T) {
	const stored = 1 << 19
	data := make([]byte, 0, 4*stored)
	for i := range uint32(stored) {
		data = le.AppendUint32(data, i)
	}
	r := rand.New(rand.NewPCG(7, 8))
	for range 500 {
		shape, strides := make([]int, r.IntN(5)), []int(nil)
		for i := range shape {
			shape[i] = 1 + r.IntN(9)
			strides = append(strides, []int{0, 1, 1, r.IntN(10), r.IntN(1000), r.IntN(16000)}[r.IntN(6)])
		}
		count := must(CountValues(shape))
		first := r.Int64N(count)
		got := make([]byte, 4*(1+r.Int64N(count-first)))
		p := Place{Source: &Source{Size: 4 * stored, data: data}, offset: 4, view: view{axes: newAxes(shape, strides)}.ifNeeded(), DType: kernel.U32}
		must(0, p.Read(got, first))
		for i := range len(got) / 4 {
			want, rest := 1, int(first)+i
			for k := len(shape) - 1; k >= 0; k-- {
				want, rest = want+rest%shape[k]*strides[k], rest/shape[k]
			}
			if le.Uint32(got[4*i:]) != uint32(want) {
				t.Fatalf("shape %v, strides %v: value %d is wrong", shape, strides, int(first)+i)
			}
		}
	}
}

func TestCRCsCombineInAnyOrder(t *testing.T) {
	data := bytes.Repeat([]byte("fedsub"), 1000)
	ms := members{{offset: 7, size: 5000, residue: crc32.ChecksumIEEE(data[7:5007])}}
	for _, cut := range [][2]int64{{4999, 6000}, {0, 13}, {13, 4999}} {
		if ms[0].residue == 0 {
			t.Fatal("the CRC matched too soon")
		}
		ms.add(data[cut[0]:cut[1]], cut[0], false)
	}
	if ms[0].residue != 0 {
		t.Error("the CRC does not match")
	}
}

func TestAFileThatIsReopenedMustStayTheSame(t *testing.T) {
	path := filepath.Join(t.TempDir(), "w")
	data := safetensorsFile("{"+entry("a", 1, 0, 1)+"}", 1)
	must(0, os.WriteFile(path, data, 0o644))
	tensor := must(new(Budget).Open(path)).Tensors[0] // this budget keeps nothing open
	must(0, tensor.Read(make([]byte, 1), 0))
	must(0, os.Rename(path, path+".old"))
	err := tensor.Read(make([]byte, 1), 0)
	if _, system := errors.AsType[*fs.PathError](err); !system || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a vanished file gave %v", err)
	}
	must(0, os.WriteFile(path, data, 0o644))
	if err := tensor.Read(make([]byte, 1), 0); err == nil || !strings.Contains(err.Error(), "changed") {
		t.Errorf("a replaced file gave %v", err)
	}
}
