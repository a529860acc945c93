package tensorfile

import (
	"archive/zip"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
)

// An .npz is a zip of NAME.npy. An .npy is the magic, two version bytes, the header's length (two
// bytes in version 1, else four), a Python dict literal, and the values.

const (
	npyMagic     = "\x93NUMPY"
	maxNpyHeader = 10_000 // numpy's own limit
)

var npyCodes = map[kernel.DType]string{
	kernel.F64: "f8", kernel.F32: "f4", kernel.F16: "f2", kernel.Bool: "b1",
	kernel.I64: "i8", kernel.I32: "i4", kernel.I16: "i2", kernel.I8: "i1",
	kernel.U64: "u8", kernel.U32: "u4", kernel.U16: "u2", kernel.U8: "u1",
}

var npyField = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`['"](descr|fortran_order|shape)['"]\s*:\s*('[^']*'|"[^"]*"|True|False|\([^)]*\)|\[)`)
})

func (f *File) parseNPZ(entries []zipEntry) error {
	if len(entries) > maxTensors {
		return errTooMany
	}
	f.Format = NPZ
	for _, e := range entries {
		name, ok := strings.CutSuffix(e.Name, ".npy")
		if !ok {
			return fmt.Errorf("not a weight file: a zip archive with %.200q, from neither torch.save nor numpy.savez", e.Name)
		}
		t, err := parseNpy(f.Sources[0], e)
		if err != nil {
			return &TensorError{name, err}
		}
		t.Name = name
		f.Tensors = append(f.Tensors, t)
	}
	return nil
}

func parseNpy(source *Source, e zipEntry) (t Tensor, err error) {
	in := e.reader(source)
	switch e.Method {
	case zip.Store:
	case zip.Deflate:
		inflater := newInflater(in)
		defer inflater.release()
		in = inflater
	default:
		return t, fmt.Errorf("compression method %d is not supported; use numpy.savez", e.Method)
	}
	header, text, err := readNpyHeader(in)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return t, errors.New("its .npy header is cut off")
	} else if err != nil {
		return t, err
	}
	t, v, err := parseNpyHeader(text)
	if err != nil {
		return t, err
	}
	skip := int64(len(header))
	if e.UncompressedSize64 != uint64(skip+t.Bytes()) {
		return t, fmt.Errorf("its %d bytes do not fit shape %v of %s", e.UncompressedSize64, t.Shape, t.DType)
	}
	t.Source, t.offset = source, e.offset
	if e.Method == zip.Deflate {
		v.deflated = &deflated{packed: e.packed(), skip: skip, size: t.Bytes(), crc: e.CRC32}
	} else {
		t.offset += skip
		residue := e.CRC32 ^ kernel.ShiftCRC(crc32.ChecksumIEEE(header), t.Bytes())
		source.members = append(source.members, member{offset: t.offset, size: t.Bytes(), residue: residue})
	}
	t.view = v.ifNeeded()
	return t, nil
}

// readNpyHeader returns all bytes before the values, and the dict among them.
func readNpyHeader(in io.Reader) (header []byte, text string, err error) {
	header = make([]byte, 12) // version 1 has a shorter length, and its text begins in here
	if _, err := io.ReadFull(in, header); err != nil {
		return nil, "", err
	}
	start, length := 12, int64(le.Uint32(header[8:]))
	if header[6] == 1 {
		start, length = 10, int64(le.Uint16(header[8:]))
	}
	if string(header[:6]) != npyMagic || header[6] < 1 || header[6] > 3 || length < 2 || length > maxNpyHeader {
		return nil, "", errors.New("not an .npy array of version 1 to 3")
	}
	header = append(header, make([]byte, start+int(length)-12)...)
	_, err = io.ReadFull(in, header[12:])
	return header, string(header[start:]), err
}

func parseNpyHeader(text string) (t Tensor, v view, err error) {
	fields := map[string]string{}
	for _, match := range npyField().FindAllStringSubmatch(text, 3) {
		fields[match[1]] = match[2]
	}
	descr, order, shape := strings.Trim(fields["descr"], `'"`), fields["fortran_order"], fields["shape"]
	malformed := errors.New("its .npy header is malformed")
	switch {
	case descr == "[":
		return t, v, unsupportedType("structured")
	case len(descr) < 2 || !strings.Contains("<>|=", descr[:1]) || order != "True" && order != "False" || !strings.HasPrefix(shape, "("):
		return t, v, malformed
	case descr[1] == 'O':
		return t, v, errors.New("an object array is a pickle, not numbers; save one numeric array for each name")
	}
	for d, code := range npyCodes {
		if code == descr[1:] {
			t.DType = d
		}
	}
	if t.DType == 0 {
		return t, v, unsupportedType(descr)
	}
	t.Shape = []int{}
	for _, field := range strings.FieldsFunc(shape, func(r rune) bool { return strings.ContainsRune("(), ", r) }) {
		size, err := strconv.Atoi(strings.TrimSuffix(field, "L")) // Python 2 marks long integers
		if err != nil {
			return t, v, malformed
		}
		t.Shape = append(t.Shape, size)
	}
	count, err := CountValues(t.Shape)
	if order == "True" && count > 0 {
		strides := make([]int, len(t.Shape))
		for i, stride := 0, 1; i < len(strides); i++ {
			strides[i], stride = stride, stride*t.Shape[i]
		}
		v.axes = newAxes(t.Shape, strides)
	}
	v.swap = descr[0] == '>'
	return t, v, err
}

// Storable returns the type in which a format keeps values of type d. numpy has neither bfloat16
// nor 8-bit floats, and float32 holds them exactly.
func Storable(format string, d kernel.DType) kernel.DType {
	if format == NPZ && npyCodes[d] == "" {
		return kernel.F32
	}
	return d
}

func (w *Writer) layNPZ() error {
	for i, t := range w.tensors {
		if strings.ContainsRune(t.Name, 0) {
			return &TensorError{t.Name, errors.New("a name in an .npz cannot hold a NUL")}
		}
		var shape strings.Builder
		for _, size := range t.Shape {
			shape.WriteString(strconv.Itoa(size) + ",")
		}
		header := fmt.Appendf(nil, "%s\x01\x00..{'descr': '<%s', 'fortran_order': False, 'shape': (%s), }", npyMagic, npyCodes[t.DType], &shape)
		for (len(header)+1)%zipAlignment != 0 {
			header = append(header, ' ')
		}
		header = append(header, '\n')
		le.PutUint16(header[8:], uint16(len(header)-10))
		w.addMember(t.Name+".npy", header, &w.extents[i])
	}
	w.addDirectory()
	return nil
}
