package launch

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/sys"
)

// copyOutput copies to the attempt's log what a script adds to the files of its output, until stop is
// called. The script writes to those files itself, as under sbatch. If the copy fails, only `logs` lacks it.
func copyOutput(streams []*os.File, logPath string) (stop func()) {
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return func() {}
	}
	files := openAtEnd(streams)
	copyNew := func() {
		for _, file := range files {
			_, _ = io.Copy(log, file)
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for start := time.Now(); ctx.Err() == nil; copyNew() {
			select {
			case <-ctx.Done():
			case <-time.After(sys.Backoff(time.Since(start), 100*time.Millisecond)):
			}
		}
	}()
	return func() {
		cancel()
		<-stopped
		copyNew()
		for _, file := range append(files, log) {
			_ = file.Close()
		}
	}
}

// openAtEnd opens for reading each regular file that the streams lead to, once.
func openAtEnd(streams []*os.File) (files []*os.File) {
	var seen []os.FileInfo
	for _, stream := range streams {
		info, err := stream.Stat()
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		if slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
			continue
		}
		seen = append(seen, info)
		file, err := os.Open(fmt.Sprint("/proc/self/fd/", stream.Fd()))
		if err != nil {
			continue
		}
		_, _ = file.Seek(0, io.SeekEnd)
		files = append(files, file)
	}
	return files
}
