package executor

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
)

// collectFiles makes plain files of a task's output and result. It returns the command's failure, if any.
func collectFiles(task Task) (failure string) {
	if err := collectOutput(task); err != nil {
		return "left an unusable $FEDSUB_OUTPUT: " + err.Error()
	}
	// One byte more than the limit is enough for the agent to refuse the result.
	if err := collect(task.Result, MaxResultBytes+1); err != nil {
		return "left an unusable $FEDSUB_RESULT: " + err.Error()
	}
	return ""
}

func collectOutput(task Task) error {
	info, err := os.Lstat(task.Output)
	switch {
	case err == nil && info.Mode().IsRegular():
		return nil
	case err == nil && info.IsDir():
		return collectFolder(task.Output, task.Init)
	}
	return collect(task.Output, math.MaxInt64)
}

// collect replaces a link at path with at most limit bytes of its target. It refuses whatever is
// not a file, since a pipe would block its reader. The task need not have written the file, or have one.
func collect(path string, limit int64) error {
	if path == "" {
		return nil
	}
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return adoptNumpyName(path)
	}
	if err != nil {
		return err
	}
	if info.Mode().IsRegular() {
		return nil
	}
	target, err := os.Stat(path)
	danglingLink := errors.Is(err, fs.ErrNotExist)
	if err != nil && !danglingLink {
		return err
	}
	if danglingLink || !target.Mode().IsRegular() {
		return errors.New("it must be a file, or a folder of files")
	}
	return replaceLinkWithCopy(path, limit)
}

// adoptNumpyName finds a file that numpy has saved, which adds ".npz" to any other name.
func adoptNumpyName(path string) error {
	err := os.Rename(path+".npz", path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func replaceLinkWithCopy(path string, limit int64) error {
	source, err := os.Open(path)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := os.Remove(path); err != nil {
		return err
	}
	target, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, io.LimitReader(source, limit))
	return errors.Join(err, target.Close())
}
