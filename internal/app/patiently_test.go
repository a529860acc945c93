package app

import (
	"errors"
	"syscall"
	"testing"
)

func TestAProcessOutlastsAPassingErrorAtItsStart(t *testing.T) {
	for errno, want := range map[syscall.Errno]error{syscall.ENOENT: nil, syscall.ESTALE: nil, syscall.EIO: nil, syscall.EACCES: syscall.EACCES} {
		results := []error{errno, nil}
		got := Patiently(t.Context(), func() error {
			next := results[0]
			results = results[1:]
			return next
		})
		if !errors.Is(got, want) {
			t.Errorf("after %v: %v", errno, got)
		}
	}
}
