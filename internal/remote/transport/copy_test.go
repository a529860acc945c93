package transport

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"
)

func wantFile(t *testing.T, path string, want []byte) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s has %d bytes that differ from the %d wanted: %v", path, len(got), len(want), err)
	}
}

func wantAbsent(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s exists: %v", path, err)
	}
}

// eachWay runs a test of copying the file "from" to "to", once as a push and once as a pull.
func eachWay(t *testing.T, test func(t *testing.T, root, from, to string, copyFile func(*Conn, Progress) error)) {
	t.Run("push", func(t *testing.T) {
		root, from := t.TempDir(), filepath.Join(t.TempDir(), "from")
		test(t, root, from, filepath.Join(root, "in", "to"), func(c *Conn, p Progress) error { return c.Push(t.Context(), from, "in/to", p) })
	})
	t.Run("pull", func(t *testing.T) {
		root, to := t.TempDir(), filepath.Join(t.TempDir(), "to")
		test(t, root, filepath.Join(root, "from"), to, func(c *Conn, p Progress) error { return c.Pull(t.Context(), "from", to, 1<<30, p) })
	})
}

func TestCopySendsOnlyWhatDiffers(t *testing.T) {
	eachWay(t, func(t *testing.T, root, from, to string, copyFile func(*Conn, Progress) error) {
		c, w, _ := connect(t, root, nil)
		for _, size := range []int{0, 1, blockSize, 3*blockSize + 7, blockSize + 1, blockSize - 1} {
			data := noise(size)
			write(t, from, data)
			reported := int64(-1)
			must(t, copyFile(c, func(done, total int64) {
				if done < reported || total != int64(size) {
					t.Errorf("progress %d of %d after %d", done, total, reported)
				}
				reported = done
			}))
			wantFile(t, to, data)
			before := w.passed.Load()
			must(t, copyFile(c, nil))
			if w.passed.Load()-before > 1000 || reported != int64(size) {
				t.Errorf("%d bytes: progress ended at %d, and a repeat moved %d", size, reported, w.passed.Load()-before)
			}
			if size > 0 {
				data[size-1]++
				write(t, from, data)
				must(t, copyFile(c, nil))
				wantFile(t, to, data)
			}
		}
		wantAbsent(t, partial(to))
	})
}

func TestCopyResumesAndMendsThePartialFile(t *testing.T) {
	eachWay(t, func(t *testing.T, root, from, to string, copyFile func(*Conn, Progress) error) {
		data := noise(span + 30*blockSize + 5)
		write(t, from, data)
		write(t, to, []byte("old"))
		c, w, served := connect(t, root, nil)
		w.limit.Store(span + 20*blockSize)
		if err := copyFile(c, nil); !errors.Is(err, ErrClosed) {
			t.Fatalf("over a broken wire: %v", err)
		}
		<-served
		wantFile(t, to, []byte("old"))

		f, err := os.OpenFile(partial(to), os.O_WRONLY, 0)
		must(t, err)
		_, err = f.WriteAt([]byte("damage"), 5*blockSize)
		must(t, errors.Join(err, f.Truncate(int64(len(data))+99), f.Close()))
		c, w, _ = connect(t, root, nil)
		must(t, copyFile(c, nil))
		wantFile(t, to, data)
		if blocks := w.passed.Load() / blockSize; blocks > 12+blocksAhead {
			t.Errorf("resuming moved %d blocks", blocks)
		}
	})
}

func TestASourceReplacedMidwayIsNeverMixed(t *testing.T) {
	eachWay(t, func(t *testing.T, root, from, to string, copyFile func(*Conn, Progress) error) {
		first, second := noise(20*blockSize+1), noise(21*blockSize+2)
		write(t, from, first)
		next := write(t, from+".next", second)
		c, _, _ := connect(t, root, nil)
		must(t, copyFile(c, func(int64, int64) { _ = os.Rename(next, from) }))
		if got, _ := os.ReadFile(to); !bytes.Equal(got, first) && !bytes.Equal(got, second) {
			t.Errorf("the copy, of %d bytes, is neither version", len(got))
		}
	})
}

func TestTransfersShareAConnection(t *testing.T) {
	c, _, _ := connect(t, t.TempDir(), nil)
	dir := t.TempDir()
	var group errgroup.Group
	for i := range 6 {
		data, name := noise(5*blockSize+i), fmt.Sprint(i)
		local := write(t, filepath.Join(dir, name), data)
		group.Go(func() error {
			defer wantFile(t, local+".back", data)
			return errors.Join(c.Push(t.Context(), local, name, nil), c.Pull(t.Context(), name, local+".back", int64(len(data)), nil))
		})
	}
	must(t, group.Wait())
}

func TestRequestsStayInsideTheRoot(t *testing.T) {
	outside := t.TempDir()
	root, secret, got := filepath.Join(outside, "root"), write(t, filepath.Join(outside, "secret"), []byte("secret")), filepath.Join(t.TempDir(), "got")
	must(t, os.Mkdir(root, 0o700))
	must(t, os.Symlink(outside, filepath.Join(root, "link")))
	c, _, _ := connect(t, root, nil)
	other := write(t, filepath.Join(t.TempDir(), "other"), []byte("other"))
	for _, name := range []string{"../secret", secret, "link/secret"} {
		_, readErr := c.ReadFrom(t.Context(), name, 0, 10)
		for i, err := range []error{readErr, c.Push(t.Context(), other, name, nil), c.Pull(t.Context(), name, got, 99, nil)} {
			if err == nil {
				t.Errorf("request %d reached %s", i, name)
			}
		}
	}
	wantFile(t, secret, []byte("secret"))
}

func TestPullRefuses(t *testing.T) {
	root, got := t.TempDir(), filepath.Join(t.TempDir(), "got")
	write(t, filepath.Join(root, "big"), noise(11))
	must(t, syscall.Mkfifo(filepath.Join(root, "pipe"), 0o600))
	c, _, _ := connect(t, root, nil)
	liar := impostor(t, func(r request) answer {
		return answer{Found: true, Size: 5, Sum: "wrong", data: make([]byte, r.Size)}
	})
	for want, err := range map[error]error{
		ErrTooLarge:    c.Pull(t.Context(), "big", got, 10, nil),
		fs.ErrNotExist: c.Pull(t.Context(), "absent", got, 10, nil),
		ErrChanged:     liar.Pull(t.Context(), "any", got, 10, nil),
	} {
		if !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	if _, err := c.ReadFrom(t.Context(), "pipe", 0, 1); err == nil || c.Pull(t.Context(), "pipe", got, 10, nil) == nil {
		t.Error("a named pipe passed for a file")
	}
	wantAbsent(t, got)
	wantAbsent(t, partial(got))
}

func TestReadFrom(t *testing.T) {
	root, data := t.TempDir(), noise(2*blockSize+10)
	write(t, filepath.Join(root, "a", "log"), data)
	c, _, _ := connect(t, root, nil)
	for _, r := range [][2]int{{0, 5}, {3, 9 * blockSize}, {10, 2 * blockSize}, {len(data), 5}} {
		got, err := c.ReadFrom(t.Context(), "a/log", int64(r[0]), r[1])
		if err != nil || !bytes.Equal(got, data[r[0]:min(len(data), r[0]+r[1])]) {
			t.Errorf("%v: %d bytes, %v", r, len(got), err)
		}
	}
	must(t, os.RemoveAll(filepath.Join(root, "a")))
	if _, err := c.ReadFrom(t.Context(), "a/log", 0, 1); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("after removal: %v", err)
	}
}
