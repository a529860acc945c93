package transport

import (
	"bufio"
	_ "embed"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/bits"
	"os"
	"strings"

	"github.com/zeebo/xxh3"
)

//go:embed install.sh
var installScript string

const shellSays = "fedsub-shell "

// A binaryError is the near end's failure, which ssh's last words would only obscure.
type binaryError struct{ error }

// install talks the far shell into running the target's binary. The shell may read ahead, so each step
// is one compound command, and nothing follows it until it has answered.
func install(in io.Writer, out *bufio.Reader, t Target) error {
	// If ssh has already failed, the read says so better than the write.
	_, _ = fmt.Fprintf(in, "printf '\\n%s%%s\\n' \"$(uname -sm)\"\n", shellSays)
	uname, err := awaitLine(out, shellSays)
	if err != nil {
		return err
	}
	goos, goarch, err := platform(uname)
	if err != nil {
		return err
	}
	binary, err := openBinary(t, goos, goarch)
	if err != nil {
		return &binaryError{err}
	}
	defer binary.Close()
	name, crc, size, err := fingerprint(binary)
	if err != nil {
		return &binaryError{err}
	}
	_, _ = fmt.Fprintf(in, "{ name=%s crc=%d size=%d; set -- %s\n%s}\n", name, crc, size, quote(t.Args), installScript)
	state, err := awaitLine(out, shellSays)
	if state == "send" {
		_, err = io.Copy(in, io.NewSectionReader(binary, 0, size))
		if err == nil {
			state, err = awaitLine(out, shellSays)
		}
	}
	if err == nil && state != "ready" {
		return errors.New("could not install fedsub in ~/.fedsub; check the free space there")
	}
	return err
}

func openBinary(t Target, goos, goarch string) (*os.File, error) {
	if t.Binary == nil {
		return nil, errors.New("no binary to run there")
	}
	path, err := t.Binary(goos, goarch)
	if err != nil {
		return nil, err
	}
	return os.Open(path)
}

// platform turns the output of uname -sm into Go's names.
func platform(uname string) (goos, goarch string, err error) {
	goos, goarch, _ = strings.Cut(strings.ToLower(uname), " ")
	if goarch == "" || len(uname) > 64 || strings.Trim(goos+goarch, "abcdefghijklmnopqrstuvwxyz0123456789_-") != "" {
		return "", "", fmt.Errorf("cannot tell the kind of machine from uname's %q", printable(uname))
	}
	if name, ok := map[string]string{"x86_64": "amd64", "aarch64": "arm64", "i686": "386", "armv7l": "arm"}[goarch]; ok {
		goarch = name
	}
	return goos, goarch, nil
}

// fingerprint returns a name for the content, and what POSIX cksum prints for it. That is the only
// checksum that every machine has: CRC-32 with the bits the other way round, over the data and its length.
func fingerprint(r io.Reader) (name string, crc uint32, size int64, err error) {
	hash, buffer := xxh3.New(), make([]byte, 64<<10)
	crc = ^uint32(0)
	feed := func(p []byte) {
		reverseBits(p)
		crc = crc32.Update(crc, crc32.IEEETable, p)
	}
	for err == nil {
		var n int
		n, err = r.Read(buffer)
		_, _ = hash.Write(buffer[:n])
		feed(buffer[:n])
		size += int64(n)
	}
	if !errors.Is(err, io.EOF) {
		return "", 0, 0, err
	}
	for n := size; n > 0; n >>= 8 {
		feed([]byte{byte(n)})
	}
	return fmt.Sprintf("%016x", hash.Sum64()), bits.Reverse32(crc), size, nil
}

// reverseBits turns each byte round. The race detector would take seconds to watch it do so for a
// whole program, at every login.
//
//go:norace
func reverseBits(p []byte) {
	for i, b := range p {
		p[i] = bits.Reverse8(b)
	}
}

func quote(args []string) string {
	quoted := make([]string, len(args))
	for i, arg := range args {
		quoted[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}
