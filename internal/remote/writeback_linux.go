package remote

import (
	"os"

	"golang.org/x/sys/unix"
)

// startWriteBack lets the disk work while the network does, so that the final sync has little left.
func startWriteBack(f *os.File, offset, size int64) {
	_ = unix.SyncFileRange(int(f.Fd()), offset, size, unix.SYNC_FILE_RANGE_WRITE) // only a hint
}
