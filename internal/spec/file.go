package spec

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// readFile reads one byte more than a file may have, and no further.
func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxFileBytes+1))
}

// cause is a file error without the operation and the path, which the problem names already.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// decode returns a file's text as UTF-8 with Unix line ends and no byte order mark.
func (ps *problems) decode(src *source, data []byte) ([]byte, bool) {
	if len(data) > maxFileBytes {
		ps.add(position{source: src}, "", "larger than the limit of %d MiB; keep data and long scripts in files of their own", maxFileBytes>>20)
		return nil, false
	}
	if wide, unit := wideEncoding(data); wide != nil {
		text, err := wide.NewDecoder().Bytes(data)
		if err != nil || len(data)%unit != 0 || bytes.ContainsRune(text, utf8.RuneError) {
			ps.add(position{source: src}, "", "damaged UTF-%d, or not a text file; save it as UTF-8", 8*unit)
			return nil, false
		}
		data = text
	}
	data = bytes.TrimLeft(data, "\ufeff")
	data = bytes.TrimSuffix(data, []byte("\x1a")) // DOS's end-of-file mark
	for _, lineEnd := range []string{"\r\r\n", "\r\n", "\r"} {
		data = bytes.ReplaceAll(data, []byte(lineEnd), []byte("\n"))
	}
	at := position{src, 1, 1}
	for rest := data; len(rest) > 0; {
		r, size := utf8.DecodeRune(rest)
		if fault := characterFault(r, size, rest[0]); fault != "" {
			ps.add(at, "", "%s", fault)
			return nil, false
		}
		rest = rest[size:]
		at = at.after(r)
	}
	return data, true
}

func (p position) after(r rune) position {
	if r == '\n' {
		return position{p.source, p.line + 1, 1}
	}
	return position{p.source, p.line, p.column + 1}
}

func characterFault(r rune, size int, first byte) string {
	switch {
	case r == utf8.RuneError && size == 1:
		return fmt.Sprintf("byte 0x%02X is not UTF-8; save the file as UTF-8", first)
	case r < ' ' && r != '\n' && r != '\t':
		return fmt.Sprintf("control character %U; remove it, if this is a text file at all", r)
	}
	return ""
}

// wideEncoding recognises UTF-16 and UTF-32 by the byte order mark or, as YAML prescribes, by the
// zero bytes around a first character that is ASCII. It also returns the bytes in a code unit.
func wideEncoding(data []byte) (encoding.Encoding, int) {
	starts := func(prefix string) bool { return bytes.HasPrefix(data, []byte(prefix)) }
	switch {
	case len(data) < 2:
		return nil, 0
	case starts("\x00\x00"):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM), 4
	case starts("\xff\xfe\x00\x00"), bytes.HasPrefix(data[1:], []byte{0, 0, 0}):
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM), 4
	case starts("\xfe\xff"), data[0] == 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), 2
	case starts("\xff\xfe"), data[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), 2
	}
	return nil, 0
}
