package tensorfile

import (
	"archive/zip"
	"bufio"
	"context"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"slices"
)

const (
	localSize, centralSize = 30, 46 // of a member's two records, without their names and extra fields
	hasDescriptor          = 1 << 3 // a flag: the local CRC follows the data
)

var errZipLayout = errors.New("the zip archive has an unusual layout")

// MendCRCs makes the CRCs of a zip archive's uncompressed members agree with their data, after
// values in it have been changed. An archive that was saved without CRCs stays so.
func MendCRCs(ctx context.Context, file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	entries, err := listZip(&Source{Size: info.Size(), file: file})
	if err != nil || len(entries) == 0 {
		return err
	}
	last := entries[len(entries)-1]
	records, err := findZipRecords(file, last.offset+last.packed(), info.Size())
	if err != nil {
		return err
	}
	buffer := getBuffer()
	defer putBuffer(buffer)
	for _, e := range entries {
		if e.Method != zip.Store || e.CRC32 == 0 {
			continue
		}
		sum := crc32.NewIEEE()
		_, err := io.CopyBuffer(sum, io.NewSectionReader(file, e.offset, e.packed()), buffer[:])
		if err == nil && sum.Sum32() != e.CRC32 {
			err = replaceCRC(file, e, records[e.Name], sum.Sum32())
		}
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// zipRecords are the offsets of a member's two records, which archive/zip does not tell.
type zipRecords struct{ local, central int64 }

// findZipRecords reads the directory, which comes after the last member's data and descriptor.
func findZipRecords(file *os.File, dataEnd, size int64) (map[string]zipRecords, error) {
	const signature = "PK\x01\x02"
	in := bufio.NewReader(io.NewSectionReader(file, dataEnd, min(size-dataEnd, maxHeader)))
	descriptorSizes := []int{0, 12, 16, 20, 24}
	start, _ := in.Peek(24 + len(signature))
	found := slices.IndexFunc(descriptorSizes, func(skip int) bool {
		return len(start) >= skip+len(signature) && string(start[skip:][:len(signature)]) == signature
	})
	if found < 0 {
		return nil, errZipLayout
	}
	skipped, _ := in.Discard(descriptorSizes[found])
	records, offset := map[string]zipRecords{}, dataEnd+int64(skipped)
	for {
		var fixed [centralSize]byte
		_, err := io.ReadFull(in, fixed[:])
		if err != nil || string(fixed[:len(signature)]) != signature {
			return records, nil // replaceCRC notices a member that is missing.
		}
		nameSize, extraSize, commentSize := int(le.Uint16(fixed[28:])), int(le.Uint16(fixed[30:])), int(le.Uint16(fixed[32:]))
		rest := make([]byte, nameSize+extraSize+commentSize)
		if _, err := io.ReadFull(in, rest); err != nil {
			return nil, errZipLayout
		}
		records[string(rest[:nameSize])] = zipRecords{localOffset(fixed[:], rest[nameSize:][:extraSize]), offset}
		offset += int64(centralSize + len(rest))
	}
}

// localOffset returns where a central record says that its local record is, or -1.
func localOffset(fixed, extra []byte) int64 {
	const zip64Field = 1
	if offset := le.Uint32(fixed[42:]); offset != inZip64 {
		return int64(offset)
	}
	// The zip64 field begins with those of the two sizes that the record could not hold.
	at := 0
	for _, size := range []uint32{le.Uint32(fixed[20:]), le.Uint32(fixed[24:])} {
		if size == inZip64 {
			at += 8
		}
	}
	for len(extra) >= 4 {
		id, size := le.Uint16(extra), min(int(le.Uint16(extra[2:])), len(extra)-4)
		if id == zip64Field && size >= at+8 {
			return int64(le.Uint64(extra[4+at:]))
		}
		extra = extra[4+size:]
	}
	return -1
}

// replaceCRC writes a member's new CRC in both places that have the old one.
func replaceCRC(file *os.File, e zipEntry, records zipRecords, crc uint32) error {
	if records.central == 0 || records.local < 0 || records.local > e.offset-localSize {
		return errZipLayout
	}
	var word [4]byte
	local := records.local + localCRCAt
	if e.Flags&hasDescriptor != 0 {
		local = e.offset + e.packed()
		if _, err := file.ReadAt(word[:], local); err != nil {
			return err
		}
		if string(word[:]) == "PK\x07\x08" { // The descriptor's signature is optional.
			local += 4
		}
	}
	for _, offset := range []int64{local, records.central + centralCRCAt} {
		if _, err := file.ReadAt(word[:], offset); err != nil {
			return err
		}
		if le.Uint32(word[:]) != e.CRC32 {
			return errZipLayout
		}
		if _, err := file.WriteAt(le.AppendUint32(nil, crc), offset); err != nil {
			return err
		}
	}
	return nil
}
