package transport

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func framed(heads ...any) []byte {
	var stream bytes.Buffer
	for i, head := range heads {
		text, _ := json.Marshal(head)
		_ = writeFrame(&stream, frame{uint64(i + 1), text, []byte("data")})
	}
	return stream.Bytes()
}

func FuzzFrame(f *testing.F) {
	f.Add(framed(answer{Found: true, Size: 4, Sum: "00"}), uint16(4))
	f.Add(framed(answer{Error: "no", Class: "absent"}), uint16(3))
	f.Fuzz(func(t *testing.T, stream []byte, limit uint16) {
		var head json.RawMessage
		id, data, err := readFrame(bytes.NewReader(stream), &head, func(uint64) int64 { return int64(limit) })
		if len(data) > int(limit) || len(head) > maxHead {
			t.Fatalf("it took a head of %d bytes and %d of data", len(head), len(data))
		}
		if err != nil {
			return
		}
		var again bytes.Buffer
		must(t, writeFrame(&again, frame{id, head, data}))
		sameID, sameData, err := readFrame(&again, &head, func(uint64) int64 { return int64(limit) })
		if err != nil || sameID != id || !bytes.Equal(sameData, data) {
			t.Errorf("what it read does not survive another trip: %v", err)
		}
	})
}

// usedUnder adds up the files below dir, and fails the test for any that is outside allowed.
func usedUnder(t *testing.T, dir, allowed string) (size int64, files int) {
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		switch {
		case err != nil || strings.HasPrefix(allowed+"/", path+"/"):
		case !strings.HasPrefix(path, allowed+"/"):
			t.Errorf("it wrote %q", path)
		case info.IsDir():
			files++
		default:
			size, files = size+info.Size(), files+1
		}
		return err
	}))
	return size, files
}

// The input is the far end's answers, each a JSON head and its data, with NULs between all parts.
func FuzzAnswers(f *testing.F) {
	const maxBytes, maxFiles = 2 * blockSize, 6
	sum := `"sum": "` + checksumOfText(f, "data") + `"`
	file := `{"found": true, "size": 4, ` + sum + "}\x00\x00{}\x00data\x00"
	f.Add("{}\x00" + `{"n": ".", "d": true}` + "\n" + `{"n": "a/b", "s": 4}` + "\n\x00" + file + file)
	f.Add(`{"more": true}` + "\x00" + `{"n": ".", "s": 4}` + "\n\x00{}\x00\x00" + file)
	f.Add(`{"error": "gone", "class": "absent"}` + "\x00\x00" + `{"found": true, "size": 600000, "partial": 9, "inode": 1}` + "\x00\x00{}\x00x")
	source := write(f, filepath.Join(f.TempDir(), "source"), noise(blockSize+1))
	f.Fuzz(func(t *testing.T, script string) {
		var mu sync.Mutex
		parts := strings.Split(script, "\x00")
		c := impostor(t, func(request) (a answer) {
			mu.Lock()
			defer mu.Unlock()
			if len(parts) < 2 {
				return answer{Error: "no more"}
			}
			_ = json.Unmarshal([]byte(parts[0]), &a)
			a.data, parts = []byte(parts[1]), parts[2:]
			return a
		})
		dir, limits := t.TempDir(), &Limits{Bytes: maxBytes, Files: maxFiles}
		if len(script)%2 == 0 {
			limits.Choose = func(sizes []int64) (int, error) { return len(sizes), nil }
		}
		_, treeErr := c.PullTree(t.Context(), "far", []string{"out"}, dir+"/near", limits)
		if size, files := usedUnder(t, dir, dir+"/near"); size > maxBytes || files > maxFiles {
			t.Errorf("a tree of %d bytes in %d files was written", size, files)
		}
		dir = t.TempDir()
		pullErr := c.Pull(t.Context(), "far", dir+"/near", maxBytes, nil)
		if size, _ := usedUnder(t, dir, dir); size > maxBytes {
			t.Errorf("a file of %d bytes was written", size)
		}
		for _, err := range []error{treeErr, pullErr, c.Push(t.Context(), source, "far", nil), c.Call(t.Context(), "method", nil, new([]int))} {
			if err != nil && !Fetchable(strings.ReplaceAll(err.Error(), "\n", " ")) {
				t.Errorf("this could drive a terminal: %q", err)
			}
		}
	})
}

func checksumOfText(t testing.TB, text string) string {
	file, err := os.Open(write(t, filepath.Join(t.TempDir(), "text"), []byte(text)))
	must(t, err)
	defer file.Close()
	sum, err := checksum(context.Background(), file, int64(len(text)))
	must(t, err)
	return sum
}

// Whatever the requests are, the far end leaves when they end, and has written only in its root.
func FuzzRequests(f *testing.F) {
	f.Add(framed(request{Op: opWrite, Name: "a/b"}, request{Op: opStat, Name: "a/b"}, request{Op: opList, Name: "a"}))
	f.Add(framed(request{Op: opPublish, Name: "../a", Size: 4, Sum: checksumOfText(f, "data")}, request{Op: opCancel}))
	f.Add(framed(request{Op: opSums, Name: "there", Size: 9}, request{Op: opRead, Name: "there", Size: 9}, request{Op: opPrune, Name: "."}))
	f.Add(framed(request{Op: opWrite, Name: "a", Packed: true}, request{Op: opPublish, Name: newManifest}, request{Op: opExtend, Name: "."}))
	f.Fuzz(func(t *testing.T, stream []byte) {
		dir := t.TempDir()
		write(t, dir+"/root/there", []byte("data"))
		in := io.MultiReader(strings.NewReader(fmt.Sprintln(greeting+version)), bytes.NewReader(stream))
		_ = Serve(t.Context(), in, io.Discard, dir+"/root", nil)
		usedUnder(t, dir, dir+"/root")
	})
}
