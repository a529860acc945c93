package sys

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestRemoveTakesAllOfAPathAndFollowsNoLink(t *testing.T) {
	root := t.TempDir()
	for _, file := range []string{"file", "flat/a", "flat/b", "deep/a", "deep/b/c/d", "deep/e", "linking/a", "kept/a"} {
		path := filepath.Join(root, file)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	for _, link := range []string{"link", "link-with-slash", "linking/b"} {
		if err := os.Symlink(filepath.Join(root, "kept"), filepath.Join(root, link)); err != nil {
			t.Fatal(err)
		}
	}
	for _, name := range []string{"file", "flat", "deep", "link", "link-with-slash/", "linking", "missing", "missing/too"} {
		if err := (osFS{}).Remove(root + "/" + name); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	if err := (osFS{}).Remove(root + "/kept/."); err == nil {
		t.Error("a path that ends with a dot was accepted")
	}
	left, _ := filepath.Glob(root + "/*/*")
	names, _ := osFS{}.List(root)
	if !slices.Equal(names, []string{"kept"}) || len(left) != 1 {
		t.Errorf("%v are left, with %v", names, left)
	}
}

func TestReadFileGivesWhatCreateWrote(t *testing.T) {
	for _, size := range []int{0, 1, bytes.MinRead, 1 << 20} {
		path, data := filepath.Join(t.TempDir(), "file"), bytes.Repeat([]byte{7}, size)
		if _, err := (osFS{}).ReadFile(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("reading a missing file gave %v", err)
		}
		if err := (osFS{}).Create(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		if err := (osFS{}).Create(path, nil, 0o600); !errors.Is(err, fs.ErrExist) {
			t.Errorf("creating the file again gave %v", err)
		}
		if got, err := (osFS{}).ReadFile(path); err != nil || !bytes.Equal(got, data) {
			t.Errorf("of %d bytes, %d came back: %v", size, len(got), err)
		}
	}
}
