package tensorfile

import (
	"archive/zip"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/internal/pickle"
)

// torch.save writes a pickle that refers to storages by key. In the zip form they are the members
// FOLDER/data/KEY beside FOLDER/data.pkl, where FOLDER is the file's name at the time of saving.

// torchTypes has each type's name and, for the older ones, its storage class.
var torchTypes = map[kernel.DType]struct{ name, class string }{
	kernel.F64: {"float64", "DoubleStorage"}, kernel.F32: {"float32", "FloatStorage"},
	kernel.F16: {"float16", "HalfStorage"}, kernel.BF16: {"bfloat16", "BFloat16Storage"},
	kernel.I64: {"int64", "LongStorage"}, kernel.I32: {"int32", "IntStorage"},
	kernel.I16: {"int16", "ShortStorage"}, kernel.I8: {"int8", "CharStorage"},
	kernel.U8: {"uint8", "ByteStorage"}, kernel.Bool: {"bool", "BoolStorage"},
	kernel.U64: {name: "uint64"}, kernel.U32: {name: "uint32"}, kernel.U16: {name: "uint16"},
	kernel.F8E4M3: {name: "float8_e4m3fn"}, kernel.F8E4M3FNUZ: {name: "float8_e4m3fnuz"},
	kernel.F8E5M2: {name: "float8_e5m2"}, kernel.F8E5M2FNUZ: {name: "float8_e5m2fnuz"},
}

// untypedStorage is the class of the newer types' storages, which count bytes.
const untypedStorage = "UntypedStorage"

var torchTypeNamed = func() map[string]kernel.DType {
	named := map[string]kernel.DType{untypedStorage: kernel.U8}
	for d, names := range torchTypes {
		named[names.name] = d
		if names.class != "" {
			named[names.class] = d
		}
	}
	return named
}()

// storage is a run of bytes that tensors are views of.
type storage struct {
	offset, size int64
	bigEndian    bool
}

// storageID is the persistent id ("storage", class, key, device, number of values).
type storageID struct {
	class, key string
	count      int64
}

func parseStorageID(value any) (id storageID, ok bool) {
	reference, _ := value.(pickle.Persistent)
	fields, _ := reference.ID.(pickle.Tuple)
	// Legacy ids have a sixth field, which torch has left None since 0.4.
	if len(fields) < 5 || len(fields) > 5 && fields[5] != nil {
		return id, false
	}
	class, ok1 := fields[1].(pickle.Global)
	key, ok2 := fields[2].(string)
	count, ok3 := fields[4].(int64)
	return storageID{class.Name, key, count}, ok1 && ok2 && ok3 && count >= 0 && count <= maxValues
}

func (f *File) parseTorch(entries []zipEntry, folder string) error {
	source := f.Sources[0]
	named := make(map[string]zipEntry, len(entries))
	source.members = make(members, 0, len(entries))
	for _, e := range entries {
		name := strings.TrimPrefix(e.Name, folder)
		switch _, twice := named[name]; {
		case twice:
			return fmt.Errorf("member %.200q occurs twice", e.Name)
		case name == "constants.pkl", strings.HasPrefix(name, "code/"):
			return errors.New("this is a TorchScript archive; save model.state_dict() with torch.save")
		case e.Method != zip.Store:
			return fmt.Errorf("member %.200q is compressed, which torch.save never does; load the file and save it again", e.Name)
		case e.CRC32 != 0: // all are 0 after torch.serialization.set_crc32_options(False)
			source.members = append(source.members, member{offset: e.offset, size: e.packed(), residue: e.CRC32})
		}
		named[name] = e
	}
	var order []byte
	if e, ok := named["byteorder"]; ok {
		order = make([]byte, min(e.packed(), 8))
		if err := source.read(order, e.offset); err != nil {
			return err
		}
	}
	table, sum := named["data.pkl"], crc32.NewIEEE()
	in := io.TeeReader(table.reader(source), sum)
	root, malformed := pickle.NewDecoder(in).Decode()
	if _, err := io.Copy(io.Discard, in); err != nil {
		return err
	}
	if table.CRC32 != 0 && table.CRC32 != sum.Sum32() {
		return fmt.Errorf("data.pkl: %w", errCRC)
	}
	if malformed != nil {
		return malformed
	}
	items, err := f.findStateDict(root)
	if err != nil {
		return err
	}
	return f.addTorchTensors(items, func(key string) (storage, bool) {
		e, ok := named["data/"+key]
		if !ok {
			return storage{}, false
		}
		return storage{e.offset, e.packed(), string(order) == "big"}, true
	})
}

// legacyMagic is the pickled number that opens a file from before torch 1.6.
const legacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

// parseLegacy reads five pickles (magic, version, system, object, storage keys), after which each
// storage follows as an int64 count and its little-endian values.
func (f *File) parseLegacy() (err error) {
	source := f.Sources[0]
	in := pickle.NewDecoder(io.NewSectionReader(source, 0, source.Size))
	var parts [5]any
	for i := range parts {
		parts[i], err = in.Decode()
		if err != nil {
			return err
		}
	}
	items, err := f.findStateDict(parts[3])
	if err != nil {
		return err
	}
	keys, ok := parts[4].(*pickle.List)
	if !ok || len(keys.Items) > maxMembers {
		return errors.New("the list of storages is malformed")
	}
	ids := map[string]storageID{}
	for _, reference := range in.References {
		if id, ok := parseStorageID(reference); ok && len(id.key) <= maxName {
			ids[id.key] = id
		}
	}
	storages, offset := map[string]storage{}, in.Offset()
	for _, item := range keys.Items {
		key, _ := item.(string)
		id := ids[key]
		d := torchTypeNamed[id.class]
		if d == 0 {
			return fmt.Errorf("storage %.40q: %w", key, unsupportedType(id.class))
		}
		var count [8]byte
		if err := source.read(count[:], offset); err != nil {
			return err
		}
		if le.Uint64(count[:]) != uint64(id.count) {
			return fmt.Errorf("storage %.40q has another length than the pickle says", key)
		}
		storages[key] = storage{offset: offset + 8, size: id.count * int64(d.Size())}
		offset += 8 + storages[key].size
		if offset > source.Size {
			return errCutOff
		}
	}
	return f.addTorchTensors(items, func(key string) (storage, bool) {
		s, ok := storages[key]
		return s, ok
	})
}

// layTorch gives each tensor a storage of its own. Members are stored, because torch.load with
// mmap=True silently reads nonsense from compressed ones.
func (w *Writer) layTorch(frame Frame) {
	levels := frame.levels
	if levels == nil {
		levels = []level{{}}
	}
	innermost := levels[len(levels)-1]
	stateDict := &pickle.Ordered{State: innermost.attributes}
	for i := range w.tensors {
		stateDict.Items = append(stateDict.Items, pickle.Item{Key: w.tensors[i].Name, Value: rebuildCall(&w.tensors[i], strconv.Itoa(i))})
	}
	stateDict.Items = append(stateDict.Items, innermost.items...)
	var root any = stateDict
	for i := len(levels) - 2; i >= 0; i-- {
		root = &pickle.Dict{Items: append([]pickle.Item{{Key: levels[i].key, Value: root}}, levels[i].items...)}
	}
	w.addMember("archive/data.pkl", pickle.Encode(root), nil)
	w.addMember("archive/byteorder", []byte("little"), nil)
	for i := range w.extents {
		w.addMember("archive/data/"+strconv.Itoa(i), nil, &w.extents[i])
	}
	w.addMember("archive/version", []byte("3\n"), nil)
	w.addDirectory()
}

func rebuildCall(t *Tensor, key string) *pickle.Call {
	shape, strides := make(pickle.Tuple, len(t.Shape)), make(pickle.Tuple, len(t.Shape))
	for i, stride := len(t.Shape)-1, int64(1); i >= 0; i-- {
		shape[i], strides[i] = int64(t.Shape[i]), stride
		stride *= int64(max(t.Shape[i], 1))
	}
	names := torchTypes[t.DType]
	call := func(function string, class pickle.Global, count int64, more ...any) *pickle.Call {
		id := pickle.Persistent{ID: pickle.Tuple{"storage", class, key, "cpu", count}}
		return &pickle.Call{
			Func: pickle.Global{Module: "torch._utils", Name: function},
			Args: append(pickle.Tuple{id, int64(0), shape, strides, false, &pickle.Ordered{}}, more...),
		}
	}
	if names.class != "" {
		return call("_rebuild_tensor_v2", pickle.Global{Module: "torch", Name: names.class}, t.Len())
	}
	return call("_rebuild_tensor_v3", pickle.Global{Module: "torch.storage", Name: untypedStorage}, t.Bytes(),
		pickle.Global{Module: "torch", Name: names.name})
}
