package transport

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"

	"github.com/fedsub/fedsub/internal/sys"
)

const (
	maxName    = 4096
	pageWeight = maxMessage / 8 // JSON may spend six bytes on one of a name
)

// Limits bound all the PullTrees that share them, which must not overlap. A name counts once, with the
// largest size that it was listed with, so a fetch may be repeated. Folders and skipped entries count
// as files.
type Limits struct {
	Bytes int64
	Files int
	// Writer names the caller, where several may fetch the same file at once. The last one's stays.
	Writer string
	// Choose, if set, has a tree that is over the limits fetched in part, smallest files first. It is
	// given the sizes of those that fit, and returns how many of them to fetch.
	Choose func(sizes []int64) (count int, err error)

	granted map[treeName]int64
	used    int64
}

type treeName struct{ remoteDir, name string }

func (l *Limits) grant(name treeName, size int64) error {
	before, known := l.granted[name]
	more := max(size-before, 0)
	switch {
	case !known && len(l.granted) >= l.Files:
		return l.tooMany()
	case more > l.Bytes-l.used:
		return fmt.Errorf("the total size is %w of %d bytes", ErrTooLarge, l.Bytes)
	case l.granted == nil:
		l.granted = map[treeName]int64{}
	}
	l.granted[name], l.used = before+more, l.used+more
	return nil
}

func (l *Limits) tooMany() error {
	return fmt.Errorf("the number of files is %w of %d", ErrTooLarge, l.Files)
}

// Pulled says what a PullTree found.
type Pulled struct {
	Missing []string // the paths asked for that do not exist
	Skipped []string // links, devices and files with control characters in their names; safe to print
	Barred  []string // what would have to be written behind a link that leaves the path asked for
	// Left has the files that were not chosen, largest first, and the paths with too many files to list.
	Left []string
	// LeftBytes is the size of those files, as the far end gives it.
	LeftBytes int64
}

// Fetchable reports whether a PullTree takes a file of that name.
func Fetchable(name string) bool {
	return utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl)
}

type entry struct {
	Name  string `json:"n"` // relative to the path listed, which is "."
	Size  int64  `json:"s,omitempty"`
	Dir   bool   `json:"d,omitempty"`
	Other bool   `json:"o,omitempty"`

	top string // the path listed
}

// PullTree copies the given files and folders of remoteDir into localDir, which it creates, with their
// layout. Each file is verified as by Pull. It writes only regular files and folders, and only under the
// given paths. If the tree is over limits that have no Choose, it writes nothing, and returns an ErrTooLarge.
func (c *Conn) PullTree(ctx context.Context, remoteDir string, paths []string, localDir string, limits *Limits) (Pulled, error) {
	plan := treePlan{remoteDir: remoteDir, limits: limits, seen: map[string]bool{}}
	for _, top := range paths {
		if err := c.listInto(ctx, &plan, path.Clean(top)); err != nil {
			return Pulled{}, fmt.Errorf("fetch %s: %w", top, err)
		}
	}
	if err := plan.keepToLimits(); err != nil {
		return Pulled{}, fmt.Errorf("fetch %s: %w", strings.Join(paths, ", "), err)
	}
	return c.pullPlanned(ctx, &plan, localDir)
}

func (c *Conn) pullPlanned(ctx context.Context, plan *treePlan, localDir string) (Pulled, error) {
	if err := os.MkdirAll(localDir, 0o700); err != nil {
		return Pulled{}, err
	}
	root, err := os.OpenRoot(localDir)
	if err != nil {
		return Pulled{}, err
	}
	defer root.Close()
	// Each folder asked for is a root of its own, so that no link in it leads a file elsewhere.
	roots := map[string]*os.Root{}
	for _, e := range plan.entries {
		if e.Name == e.top || roots[e.top] != nil {
			continue
		}
		err = root.MkdirAll(e.top, 0o700)
		if err == nil {
			roots[e.top], err = root.OpenRoot(e.top)
		}
		if err != nil {
			return Pulled{}, fmt.Errorf("fetch %s: %w", e.top, err)
		}
		defer roots[e.top].Close()
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(filesAtOnce)
	for _, e := range plan.entries {
		root, name := root, e.Name
		if e.Name != e.top {
			root, name = roots[e.top], strings.TrimPrefix(e.Name, e.top+"/")
		}
		if leadsOutOf(root, path.Dir(name)) {
			plan.Barred = append(plan.Barred, e.Name)
			continue
		} else if e.Dir && leadsOutOf(root, name) {
			continue // the link itself
		}
		group.Go(func() (err error) {
			if e.Dir {
				err = root.MkdirAll(name, 0o700)
			} else { // the size listed is the limit, so no file can grow past the total
				err = c.pull(ctx, path.Join(plan.remoteDir, e.Name), root, name, plan.limits.Writer, e.Size, nil)
			}
			if sys.Full(err) || sys.Full(context.Cause(ctx)) {
				_ = root.Remove(partial(name + plan.limits.Writer)) // It would only keep the disk full.
			}
			if err != nil {
				return fmt.Errorf("fetch %s: %w", e.Name, err)
			}
			return nil
		})
	}
	err = group.Wait()
	if err == nil && len(plan.Barred) > 0 {
		err = ErrBarred
	}
	return plan.Pulled, err
}

// leadsOutOf reports whether the way to name has a link out of root. os.Root has no name for that
// error, but it is the only one that does not come from the kernel.
func leadsOutOf(root *os.Root, name string) bool {
	_, err := root.Stat(name)
	return err != nil && !errors.As(err, new(syscall.Errno))
}

type treePlan struct {
	Pulled
	remoteDir string
	limits    *Limits
	entries   []entry
	seen      map[string]bool
}

// listInto adds to the plan what the far end has at top.
func (c *Conn) listInto(ctx context.Context, plan *treePlan, top string) error {
	if !fs.ValidPath(top) {
		return errors.New("the path must be relative and stay inside the working directory")
	}
	for offset, more := 0, true; more; {
		a, err := c.do(ctx, request{Op: opList, Name: path.Join(".", plan.remoteDir, top), Offset: int64(offset)}, nil)
		if errors.Is(err, fs.ErrNotExist) && offset == 0 {
			plan.Missing = append(plan.Missing, top)
			return nil
		}
		if err != nil {
			return err
		}
		// One entry is decoded at a time, so the limits apply before memory is spent.
		for line := range strings.Lines(string(a.data)) {
			var e entry
			if json.Unmarshal([]byte(line), &e) != nil {
				return errors.New("the remote machine sent a garbled listing")
			}
			offset++
			tooMany := offset > plan.limits.Files+1
			if tooMany && plan.limits.Choose == nil {
				return plan.limits.tooMany()
			}
			if tooMany {
				plan.Left = append(plan.Left, top)
				return nil
			}
			if err := plan.add(top, e); err != nil {
				return err
			}
		}
		more = a.More
		if more && len(a.data) == 0 {
			return errors.New("the remote machine sent a listing without end")
		}
	}
	return nil
}

// add checks and takes in an entry that the far end listed under top.
func (p *treePlan) add(top string, e entry) error {
	badName := !fs.ValidPath(e.Name) || len(e.Name) > maxName || strings.Contains("/"+e.Name, "/"+ownPrefix)
	if badName || e.Size < 0 {
		return fmt.Errorf("the remote machine listed a bad name or size: %q", printable(e.Name))
	}
	e.Name = path.Join(top, e.Name)
	if p.seen[e.Name] || e.Dir && e.Name == "." {
		return nil
	}
	p.seen[e.Name], e.top = true, top
	e.Other = e.Other || !Fetchable(e.Name)
	if e.Other || e.Dir {
		e.Size = 0
	}
	// Where all must fit, the limits apply before more memory is spent.
	if p.limits.Choose == nil {
		if err := p.grant(e); err != nil {
			return err
		}
	}
	if e.Other {
		p.Skipped = append(p.Skipped, printable(e.Name))
	} else {
		p.entries = append(p.entries, e)
	}
	return nil
}

// grant counts an entry and its folders toward the limits.
func (p *treePlan) grant(e entry) error {
	err := p.limits.grant(treeName{p.remoteDir, e.Name}, e.Size)
	for dir := path.Dir(e.Name); dir != "." && err == nil; dir = path.Dir(dir) {
		err = p.limits.grant(treeName{p.remoteDir, dir}, 0)
	}
	return err
}

// keepToLimits leaves in the plan the smallest files that fit and are chosen, if the limits allow a part.
func (p *treePlan) keepToLimits() error {
	if p.limits.Choose == nil {
		return nil
	}
	slices.SortStableFunc(p.entries, func(a, b entry) int { return cmp.Compare(a.Size, b.Size) })
	var sizes []int64
	for _, e := range p.entries {
		if p.grant(e) != nil {
			break
		}
		sizes = append(sizes, e.Size)
	}
	count, err := p.limits.Choose(sizes)
	if err != nil {
		return err
	}
	for _, e := range slices.Backward(p.entries[count:]) {
		p.Left = append(p.Left, e.Name)
		p.LeftBytes += min(e.Size, math.MaxInt64/2-p.LeftBytes)
	}
	p.entries = p.entries[:count]
	return nil
}

// list returns a page of the tree at top, one JSON entry a line. It follows no link.
func (d *disk) list(ctx context.Context, top string, skip int64) (a answer, err error) {
	weight := 0
	add := func(name string, info fs.FileInfo) error {
		skip--
		if skip >= 0 {
			return nil
		}
		weight += len(name) + 16
		if weight > pageWeight {
			a.More = true
			return fs.SkipAll
		}
		e := entry{Name: name, Dir: info.IsDir(), Other: !info.IsDir() && !info.Mode().IsRegular() || !utf8.ValidString(name)}
		if !e.Dir {
			e.Size = info.Size()
		}
		line, err := json.Marshal(e)
		a.data = append(append(a.data, line...), '\n')
		return err
	}
	info, err := d.root.Lstat(top)
	if err != nil {
		return a, err
	}
	if !info.IsDir() {
		err = add(".", info)
		return a, err
	}
	root, err := d.root.OpenRoot(top)
	if err != nil {
		return a, err
	}
	defer root.Close()
	err = fs.WalkDir(root.FS(), ".", func(name string, found fs.DirEntry, err error) error {
		err = errors.Join(err, ctx.Err())
		if err != nil {
			return fmt.Errorf("list %s: %s", name, err.Error()) // unwrapped, so it cannot read as "top is missing"
		}
		own := strings.HasPrefix(found.Name(), ownPrefix) && name != "."
		if info, infoErr := found.Info(); infoErr == nil && !own {
			err = add(name, info)
		}
		if err == nil && found.IsDir() && (own || !utf8.ValidString(name)) {
			return fs.SkipDir
		}
		return err
	})
	return a, err
}
