package view

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// logFile is an open log, or journal.
type logFile interface {
	io.ReaderAt
	io.Closer
}

// openLog opens a log, which may be in its run's pack, and returns its size.
func openLog(path string) (logFile, int64, error) {
	f, size, err := openLooseLog(path)
	if !sys.MaybeStale(err) {
		return f, size, err
	}
	content, pack, err := store.OpenPacked(path)
	if errors.Is(err, fs.ErrNotExist) {
		return openLooseLog(path) // the run may just have been unpacked
	}
	if err != nil {
		return nil, 0, err
	}
	return packedLog{content, pack}, content.Size(), nil
}

type packedLog struct {
	io.ReaderAt
	io.Closer
}

// openLooseLog opens a file that another host may be adding to. Opening is what makes NFS tell its
// present size. A command can put anything in its log's place, so this neither waits on a pipe
// nor follows a link.
func openLooseLog(path string) (logFile, int64, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, 0, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a plain file", path)
	}
	if err != nil {
		_ = f.Close()
		return nil, 0, err
	}
	return f, info.Size(), nil
}

// tailBytes is how much of a log's end is searched for figures or shown of a failure.
const tailBytes = 64 << 10

// readEnd returns the end of a file and its size, or no text if the size is the one already known.
func readEnd(path string, known int64) (text string, size int64) {
	f, size, err := openLog(path)
	if err != nil {
		return "", known
	}
	defer f.Close()
	if size == known {
		return "", size
	}
	data := make([]byte, min(size, tailBytes))
	n, err := f.ReadAt(data, size-int64(len(data)))
	if readFailed(err) {
		return "", known // so that the next look tries again
	}
	data = data[:n]
	if cut := bytes.IndexAny(data, "\r\n"); size > tailBytes && cut >= 0 && len(bytes.TrimSpace(data[cut:])) > 0 {
		data = data[cut+1:]
	}
	return string(data), size
}

// LastLines returns a log's last n lines as they would be left on a screen, without blank ones.
func LastLines(path string, n int) []string {
	const widest = 500
	text, _ := readEnd(path, 0)
	lines := []string{}
	for _, line := range slices.Backward(strings.Split(text, "\n")) {
		line = strings.TrimRight(line, "\r")
		line = line[strings.LastIndexByte(line, '\r')+1:]
		line = tty.CleanLine(line)
		if strings.TrimSpace(line) != "" && len(lines) < n {
			lines = append(lines, shorten(line, widest))
		}
	}
	slices.Reverse(lines)
	return lines
}

func shorten(text string, bytes int) string {
	if len(text) <= bytes {
		return text
	}
	return strings.ToValidUTF8(text[:bytes], "") + "..."
}

// logFigures keeps the figures that a group's progress patterns last matched in one worker's log.
type logFigures struct {
	patterns []*regexp.Regexp
	path     string
	size     int64
	figures  map[string]any
}

// compiledPatterns holds each list of progress patterns once, for all the workers that have it.
type compiledPatterns []patternList

type patternList struct {
	texts    []string
	compiled []*regexp.Regexp
}

func (c *compiledPatterns) of(texts []string) []*regexp.Regexp {
	for _, list := range *c {
		if slices.Equal(list.texts, texts) {
			return list.compiled
		}
	}
	compiled := spec.CompilePatterns(texts)
	*c = append(*c, patternList{texts, compiled})
	return compiled
}

func (l *logFigures) read(path string) {
	if path != l.path {
		l.path, l.size, l.figures = path, 0, map[string]any{}
	}
	var text string
	text, l.size = readEnd(path, l.size)
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	unmatched, found := slices.Clone(l.patterns), map[string]bool{}
	for i := len(lines) - 1; i >= 0 && len(unmatched) > 0; i-- {
		line := tty.CleanLine(lines[i])
		unmatched = slices.DeleteFunc(unmatched, func(re *regexp.Regexp) bool {
			match := re.FindStringSubmatch(line)
			for n, text := range match {
				if name := re.SubexpNames()[n]; name != "" && text != "" && !found[name] {
					l.figures[name], found[name] = figure(text), true
				}
			}
			return match != nil
		})
	}
}

// figure is a number if JSON can hold it as one, and else text.
func figure(text string) any {
	if value, err := strconv.ParseFloat(text, 64); err == nil && value-value == 0 {
		return value
	}
	return shorten(text, 200)
}
