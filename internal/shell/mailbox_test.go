package shell

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// mailboxEnds returns the two ends of a mailbox in a folder.
func mailboxEnds(t *testing.T, parent string) (near, far io.ReadWriteCloser) {
	t.Helper()
	opened := make(chan io.ReadWriteCloser)
	go func() {
		near, err := OpenMailbox(t.Context(), parent)
		if err != nil {
			t.Error(err)
		}
		opened <- near
	}()
	testenv.Await(t, "the mailbox", func() bool { return len(listMailboxes(parent)) == 1 })
	far, err := answerMailbox(t.Context(), listMailboxes(parent)[0])
	if err != nil {
		t.Fatal(err)
	}
	return <-opened, far
}

func TestAMailboxHoldsLittleAndNothingReadable(t *testing.T) {
	parent := t.TempDir()
	near, far := mailboxEnds(t, parent)
	secret := []byte("a password that the user has typed")
	const letters = 3 * maxUnread
	go func() {
		for range letters {
			_, _ = near.Write(secret)
		}
	}()
	var files []string
	testenv.Await(t, "the mailbox to fill", func() bool {
		files, _ = filepath.Glob(filepath.Join(parent, "*", nearEnd+".*"))
		return len(files) == maxUnread
	})
	for _, file := range files {
		if data, err := os.ReadFile(file); err != nil || bytes.Contains(data, secret) {
			t.Errorf("%s holds %q (%v)", file, data, err)
		}
	}
	got := make([]byte, letters*len(secret))
	if _, err := io.ReadFull(far, got); err != nil || !bytes.Equal(got, bytes.Repeat(secret, letters)) {
		t.Errorf("the far end read %q (%v)", got, err)
	}

	if err := near.Close(); err != nil {
		t.Error(err)
	}
	if rest, err := io.ReadAll(far); len(rest) > 0 || err != nil {
		t.Errorf("after a hang-up the far end read %q (%v)", rest, err)
	}
	_ = far.Close()
	if left, _ := os.ReadDir(parent); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestAMailboxThatNobodyAnswersIsRemoved(t *testing.T) {
	parent := t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := OpenMailbox(ctx, parent)
	if left, _ := os.ReadDir(parent); err == nil || len(left) > 0 {
		t.Errorf("got %v, and %v is left", err, left)
	}
}
