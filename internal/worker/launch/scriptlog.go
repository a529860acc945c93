package launch

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/command"
)

// copyOutput copies to the attempt's log what a script adds to the files of its output, until stop is
// called. The script writes to those files itself, as under sbatch. If the copy fails, only `logs` lacks it.
func copyOutput(streams []*os.File, logPath string, setup command.Setup) (stop func()) {
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return func() {}
	}
	files := openAtEnd(streams)
	var writers []maskedWriter
	for range files {
		writers = append(writers, maskedWriter{log, setup.Masker()})
	}
	copyNew := func() {
		for i, file := range files {
			_, _ = io.Copy(writers[i], file)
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
		for _, writer := range writers {
			_, _ = log.Write(writer.mask.Rest())
		}
		for _, file := range append(files, log) {
			_ = file.Close()
		}
	}
}

// maskedWriter keeps the secrets in one stream out of a log.
type maskedWriter struct {
	log  io.Writer
	mask *command.Masker
}

func (w maskedWriter) Write(piece []byte) (int, error) {
	_, err := w.log.Write(w.mask.Next(piece))
	return len(piece), err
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
