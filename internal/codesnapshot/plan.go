package codesnapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/fedsub/fedsub/internal/spec"
)

const (
	// A larger file, or a folder with more entries of its own, is taken for data.
	largeFileBytes     = 10 << 20
	largeFolderEntries = 1000
	// A project with more than this to copy is refused.
	maxEntries = 20_000
	maxBytes   = 512 << 20
	// levelsAbove is how many folders above the project get a stand-in, so that ../data resolves.
	levelsAbove = 2
)

var (
	// omitted names are neither copied nor linked. Python would share its compiled files with the
	// edited project, and git would describe or change the project in the copy's name.
	omitted = []string{".git", ".ssh", "__pycache__"}
	// keyNames match the files that usually hold secrets. They are linked, and never copied.
	keyNames = []string{".env", ".env.*", ".netrc", ".aws", ".gnupg", ".vast_api_key", "*.pem", "*.key", "id_rsa", "id_ecdsa", "id_ed25519"}
	// environmentMarks are found in Python environments, which work only where they were made.
	environmentMarks = []string{"pyvenv.cfg", "conda-meta"}
)

type action int

const (
	makeFolder action = iota
	makeLink
	makeCopy
)

// step makes one entry of the tree. source is the file to copy, or the text of the link.
type step struct {
	action       action
	name, source string
}

// plan is all that a code snapshot will hold. It is made first, so that a project that is too
// large is refused before anything is copied.
type plan struct {
	steps []step
	// place is where the project's copy lies in the tree.
	place string
	files int
	bytes int64
	large []string

	// project has its links resolved, and namedProject is as the spec has it.
	project, namedProject string
	private               []fs.FileInfo
	outputs, workdirs     map[string]bool
	// weights hold the share of the limits that each of the project's own entries takes.
	weights map[string]float64
}

func makePlan(ctx context.Context, s *spec.Spec, private []string) (*plan, error) {
	project, err := filepath.EvalSymlinks(s.Dir)
	if err != nil {
		return nil, err
	}
	p := &plan{project: project, namedProject: s.Dir, outputs: map[string]bool{}, workdirs: map[string]bool{}, weights: map[string]float64{}}
	for _, path := range private {
		if info, err := os.Stat(path); err == nil {
			p.private = append(p.private, info)
		}
	}
	for _, g := range s.Groups {
		for _, output := range g.Outputs {
			p.outputs[output] = true
		}
		workdir, _ := filepath.Rel(s.Dir, g.Workdir)
		p.workdirs[workdir] = true
	}
	p.addFoldersAbove()
	rules, err := rulesAbove(project)
	if err != nil {
		return nil, err
	}
	return p, p.addFolder(ctx, ".", rules, false)
}

// addFoldersAbove links the project's neighbours, and those of its parent, around the copy. It
// passes over a folder that is crowded or cannot be read.
func (p *plan) addFoldersAbove() {
	names := components(p.project)
	p.place = filepath.Join(names[max(len(names)-levelsAbove-1, 0):]...)
	p.steps = append(p.steps, step{action: makeFolder, name: p.place})
	dir, place := p.project, p.place
	for range min(levelsAbove, len(names)) {
		below := filepath.Base(dir)
		dir, place = filepath.Dir(dir), filepath.Dir(place)
		entries, err := readAtMost(dir, largeFolderEntries+1)
		if err != nil || len(entries) > largeFolderEntries {
			continue
		}
		for _, entry := range entries {
			info, err := entry.Info()
			if err == nil && entry.Name() != below && !p.omits(info) {
				p.steps = append(p.steps, step{makeLink, filepath.Join(place, entry.Name()), filepath.Join(dir, entry.Name())})
			}
		}
	}
}

// addFolder plans a folder of the project. With linkAll, none of its files is copied.
func (p *plan) addFolder(ctx context.Context, name string, rules ignoreRules, linkAll bool) error {
	dir, limit := filepath.Join(p.project, name), largeFolderEntries
	if p.holdsWorkdir(name) {
		limit = maxEntries
	}
	entries, err := readAtMost(dir, limit+1)
	switch unreadable := errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist); {
	case p.holdsWorkdir(name): // a command that starts behind a link would be in the project itself
	case unreadable || slices.ContainsFunc(entries, marksEnvironment):
		return p.add(makeLink, name, dir, 0)
	case len(entries) > limit:
		p.large = append(p.large, name+"/")
		return p.add(makeLink, name, dir, 0)
	}
	if err != nil {
		return err
	}
	rules, err = rules.with(dir)
	if err != nil {
		return err
	}
	if err := p.add(makeFolder, name, "", 0); err != nil {
		return err
	}
	for _, entry := range entries {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := p.addEntry(ctx, filepath.Join(name, entry.Name()), rules, linkAll); err != nil {
			return err
		}
	}
	return nil
}

func (p *plan) addEntry(ctx context.Context, name string, rules ignoreRules, linkAll bool) error {
	path := filepath.Join(p.project, name)
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return p.add(makeLink, name, path, 0)
	}
	if err != nil || p.omits(info) {
		return err
	}
	staysInPlace := linkAll || p.outputs[name] || holdsKeys(info.Name()) || rules.ignore(path, info.IsDir())
	switch {
	case info.IsDir() && (!staysInPlace || p.holdsWorkdir(name)):
		return p.addFolder(ctx, name, rules, staysInPlace)
	case staysInPlace:
	case info.Mode()&fs.ModeSymlink != 0:
		return p.addSymlink(name)
	case info.Size() > largeFileBytes:
		p.large = append(p.large, name)
	case info.Mode().IsRegular():
		return p.add(makeCopy, name, path, info.Size())
	}
	return p.add(makeLink, name, path, 0)
}

// addSymlink keeps a link within the project within the copy. Any other leads where it did.
func (p *plan) addSymlink(name string) error {
	path := filepath.Join(p.project, name)
	target, err := os.Readlink(path)
	if err != nil {
		return err
	}
	if !filepath.IsAbs(target) {
		if filepath.IsLocal(filepath.Join(filepath.Dir(name), target)) {
			return p.add(makeLink, name, target, 0)
		}
		// Join would drop a .. that follows a link, and so change where the path leads.
		return p.add(makeLink, name, filepath.Dir(path)+"/"+target, 0)
	}
	for _, project := range []string{p.project, p.namedProject} {
		if inside, err := filepath.Rel(project, target); err == nil && filepath.IsLocal(inside) {
			relative, _ := filepath.Rel(filepath.Dir(name), inside)
			return p.add(makeLink, name, relative, 0)
		}
	}
	return p.add(makeLink, name, target, 0)
}

func (p *plan) add(action action, name, source string, size int64) error {
	p.steps = append(p.steps, step{action, filepath.Join(p.place, name), source})
	if action == makeCopy {
		p.files++
		p.bytes += size
	}
	top, _, isDeeper := strings.Cut(name, "/")
	if !isDeeper {
		top = "."
	}
	p.weights[top] += 1.0/maxEntries + float64(size)/maxBytes
	if len(p.steps) <= maxEntries && p.bytes <= maxBytes {
		return nil
	}
	heaviest := slices.MaxFunc(slices.Sorted(maps.Keys(p.weights)), func(a, b string) int { return cmp.Compare(p.weights[a], p.weights[b]) })
	return &TooLargeError{Heaviest: filepath.Join(p.namedProject, heaviest)}
}

// TooLargeError means that a project holds more than can be code.
type TooLargeError struct {
	// Heaviest is the folder with the largest part of what was counted.
	Heaviest string
}

func (e *TooLargeError) Error() string {
	return fmt.Sprintf("there are more than %s files or %s to copy, the largest part in %s; list data in .gitignore, which leaves it in place, or write \"snapshot: false\"",
		humanize.Comma(maxEntries), humanize.IBytes(maxBytes), e.Heaviest)
}

func (p *plan) omits(info fs.FileInfo) bool {
	isPrivate := slices.ContainsFunc(p.private, func(private fs.FileInfo) bool { return os.SameFile(private, info) })
	return isPrivate || slices.Contains(omitted, info.Name())
}

func (p *plan) holdsWorkdir(folder string) bool {
	for workdir := range p.workdirs {
		if within(workdir, folder) {
			return true
		}
	}
	return false
}

func holdsKeys(name string) bool {
	return slices.ContainsFunc(keyNames, func(pattern string) bool {
		matches, _ := filepath.Match(pattern, name)
		return matches
	})
}

func marksEnvironment(entry fs.DirEntry) bool { return slices.Contains(environmentMarks, entry.Name()) }

// readAtMost lists a folder by name, without reading all of one that has millions of entries.
func readAtMost(dir string, most int) ([]fs.DirEntry, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	entries, err := folder.ReadDir(most)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, err
}
