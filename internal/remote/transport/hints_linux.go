package transport

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// startWriteBack lets the disk work while the network does, so that the final sync has little left.
func startWriteBack(f *os.File, offset, size int64) {
	_ = unix.SyncFileRange(int(f.Fd()), offset, size, unix.SYNC_FILE_RANGE_WRITE) // only a hint
}

// widen lets a pipe hold whole blocks. At the usual 64 KiB, each block costs eight wake-ups of both
// processes. Any other stream is left as it is.
func widen(streams ...any) {
	for _, stream := range streams {
		if file, ok := stream.(syscall.Conn); ok {
			if raw, err := file.SyscallConn(); err == nil {
				_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, 2*blockSize) })
			}
		}
	}
}
