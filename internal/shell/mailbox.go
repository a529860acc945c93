package shell

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fedsub/fedsub/internal/sys"
)

// A mailbox is a folder that carries a stream. Each end writes numbered letters, near.N or far.N, and
// deletes the other's as it reads them. Letter 0 is a public key, and the later ones are encrypted,
// since users type passwords and print tokens. The near end hangs up by removing the folder.
const (
	mailboxPrefix = "shell-"
	nearEnd       = "near"
	farEnd        = "far"

	// maxUnread is how many letters an end may have waiting, which bounds the folder's size.
	maxUnread     = 16
	maxLetterSize = 1 << 20
	// An end sends an empty letter every keepAlivePause, and takes the other for dead after maxSilence.
	// That is longer than NFS may hide a new file.
	keepAlivePause = 10 * time.Second
	maxSilence     = 90 * time.Second
)

// A letter's first byte says whether more follow.
const (
	letterData byte = iota
	letterLast
)

var errSilent = errors.New("the worker's agent does not answer")

// mailbox is one end of a mailbox.
type mailbox struct {
	system     sys.System
	dir        string
	own, other string
	// ctx ends when this end is closed.
	ctx     context.Context
	cancel  context.CancelFunc
	cipher  *letterCipher
	closing sync.Once

	writing sync.Mutex
	written int

	// activity tells the reader that this end has just written.
	activity chan struct{}

	// These belong to the one goroutine that reads.
	read    int
	unread  []byte
	sawLast bool
}

// OpenMailbox makes a mailbox in a folder that an agent looks in, and returns its near end once the agent has answered.
func OpenMailbox(ctx context.Context, parent string) (io.ReadWriteCloser, error) {
	dir := filepath.Join(parent, mailboxPrefix+rand.Text())
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, fmt.Errorf("the worker has ended, or has yet to start: %w", err)
	}
	box := newMailbox(dir, nearEnd, farEnd)
	if err := box.exchangeKeys(ctx); err != nil {
		_ = box.Close()
		return nil, explainLoss(err)
	}
	return box, nil
}

func answerMailbox(ctx context.Context, dir string) (*mailbox, error) {
	box := newMailbox(dir, farEnd, nearEnd)
	if err := box.exchangeKeys(ctx); err != nil {
		box.cancel()
		return nil, err
	}
	return box, nil
}

func listMailboxes(parent string) (dirs []string) {
	entries, _ := os.ReadDir(parent) // The next look makes up for one that fails.
	for _, entry := range entries {
		if entry.IsDir() && strings.HasPrefix(entry.Name(), mailboxPrefix) {
			dirs = append(dirs, filepath.Join(parent, entry.Name()))
		}
	}
	return dirs
}

func newMailbox(dir, own, other string) *mailbox {
	box := &mailbox{system: sys.Real(), dir: dir, own: own, other: other, activity: make(chan struct{}, 1)}
	box.ctx, box.cancel = context.WithCancel(context.Background())
	return box
}

func (m *mailbox) exchangeKeys(ctx context.Context) (err error) {
	defer context.AfterFunc(ctx, m.cancel)()
	m.cipher, err = agreeOnCipher(m.own, m.other, func(ownKey []byte) ([]byte, error) {
		if err := m.put(ownKey); err != nil {
			return nil, err
		}
		return m.take()
	})
	if err == nil {
		go m.keepAlive()
	}
	return err
}

func (m *mailbox) keepAlive() {
	for m.system.Clock.Sleep(m.ctx, keepAlivePause) == nil {
		_ = m.send(letterData, nil) // A mailbox that is broken shows in Read.
	}
}

// Read implements io.Reader.
func (m *mailbox) Read(into []byte) (int, error) {
	for len(m.unread) == 0 {
		if m.sawLast {
			return 0, io.EOF
		}
		number := m.read
		sealed, err := m.take()
		if err != nil {
			return 0, err
		}
		letter, err := m.cipher.open(number, sealed)
		if err != nil || len(letter) == 0 {
			return 0, fmt.Errorf("a file in %s is damaged", m.dir)
		}
		m.sawLast, m.unread = letter[0] == letterLast, letter[1:]
	}
	n := copy(into, m.unread)
	m.unread = m.unread[n:]
	return n, nil
}

// Write implements io.Writer.
func (m *mailbox) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, maxLetterSize) {
		if err := m.send(letterData, piece); err != nil {
			return 0, err
		}
	}
	// An answer is likely now, so the reader should look often.
	select {
	case m.activity <- struct{}{}:
	default:
	}
	return len(data), nil
}

// Close implements io.Closer.
func (m *mailbox) Close() (err error) {
	m.closing.Do(func() {
		if m.own == nearEnd {
			err = m.remove()
		} else {
			m.sendLast()
		}
	})
	return err
}

// remove renames the folder first, so that the far end cannot add to it meanwhile.
func (m *mailbox) remove() error {
	m.cancel()
	closed := filepath.Join(filepath.Dir(m.dir), "."+filepath.Base(m.dir))
	if os.Rename(m.dir, closed) != nil {
		closed = m.dir
	}
	return os.RemoveAll(closed)
}

// sendLast gives the near end a while to read to the end, since the folder goes when the attempt does.
func (m *mailbox) sendLast() {
	defer m.cancel()
	defer time.AfterFunc(farewellTime, m.cancel).Stop()
	if m.send(letterLast, nil) == nil {
		_ = m.awaitListing(nil, func(names []string) bool { return m.countOwn(names) == 0 })
	}
}

// send waits until the other end has room for a letter.
func (m *mailbox) send(first byte, data []byte) error {
	m.writing.Lock()
	defer m.writing.Unlock()
	if err := m.awaitListing(nil, func(names []string) bool { return m.countOwn(names) < maxUnread }); err != nil {
		return err
	}
	return m.put(m.cipher.seal(m.written, append([]byte{first}, data...)))
}

func (m *mailbox) countOwn(names []string) (n int) {
	for _, name := range names {
		if strings.HasPrefix(name, m.own) {
			n++
		}
	}
	return n
}

// put publishes this end's next letter.
func (m *mailbox) put(letter []byte) error {
	staged := filepath.Join(m.dir, "."+m.own)
	if err := os.WriteFile(staged, letter, 0o600); err != nil {
		return err
	}
	if err := os.Rename(staged, filepath.Join(m.dir, fmt.Sprint(m.own, ".", m.written))); err != nil {
		return err
	}
	m.written++
	return nil
}

// take waits for the other end's next letter, and deletes it.
func (m *mailbox) take() (letter []byte, err error) {
	name := fmt.Sprint(m.other, ".", m.read)
	path, start := filepath.Join(m.dir, name), time.Now()
	readErr := errSilent
	err = m.awaitListing(m.activity, func(names []string) bool {
		// NFS remembers that a name was missing, so the letter is opened only once it is listed.
		if slices.Contains(names, name) {
			letter, readErr = os.ReadFile(path)
		}
		return readErr == nil || time.Since(start) > maxSilence
	})
	if err != nil {
		return nil, err
	}
	if readErr != nil {
		return nil, readErr
	}
	m.read++
	_ = os.Remove(path) // If this fails, the writer runs out of room, and falls silent.
	return letter, nil
}

// awaitListing lists the folder until done says so. It looks often at first, and again after each value from wake.
func (m *mailbox) awaitListing(wake <-chan struct{}, done func(names []string) bool) error {
	const shortestPause, longestPause = 2 * time.Millisecond, 200 * time.Millisecond
	for since := time.Now(); m.ctx.Err() == nil; {
		names, err := m.system.FS.List(m.dir)
		if sys.MaybeStale(err) {
			return io.EOF
		}
		if done(names) {
			return nil
		}
		select {
		case <-m.ctx.Done():
		case <-wake:
			since = time.Now()
		case <-time.After(min(shortestPause+time.Since(since)/20, longestPause)):
		}
	}
	return io.EOF
}
