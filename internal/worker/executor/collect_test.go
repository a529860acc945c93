package executor

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestOfALinkedResultOnlyEnoughToRefuseItIsCopied(t *testing.T) {
	dir := t.TempDir()
	huge := filepath.Join(dir, "huge")
	task := Task{Output: filepath.Join(dir, "output"), Result: filepath.Join(dir, "result")}
	const size = 3 * MaxResultBytes
	for _, err := range []error{os.WriteFile(huge, make([]byte, size), 0o600), os.Symlink(huge, task.Output), os.Symlink(huge, task.Result)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if failure := collectFiles(task); failure != "" {
		t.Fatal(failure)
	}
	for path, want := range map[string]int64{task.Output: size, task.Result: MaxResultBytes + 1} {
		info, err := os.Lstat(path)
		if err != nil || !info.Mode().IsRegular() || info.Size() != want {
			t.Errorf("%s is not a file of %d bytes: %+v, %v", path, want, info, err)
		}
	}
}

func TestAnOutputThatCannotBeLookedAtIsNotTakenForAbsent(t *testing.T) {
	dir := t.TempDir()
	loop := filepath.Join(dir, "loop")
	if err := os.Symlink(loop, loop); err != nil {
		t.Fatal(err)
	}
	if failure := collectFiles(Task{Output: filepath.Join(dir, "absent")}); failure != "" {
		t.Errorf("with no output: %s", failure)
	}
	if failure := collectFiles(Task{Output: filepath.Join(loop, "output")}); !strings.Contains(failure, syscall.ELOOP.Error()) {
		t.Errorf("with a folder that cannot be read: %q", failure)
	}
}
