package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store/archive"
	"github.com/fedsub/fedsub/internal/sys"
)

// ErrOvertaken means that a run was resumed, packed or unpacked by another process meanwhile.
var ErrOvertaken = errors.New("another process has just resumed, packed or unpacked it")

const packingPrefix = "packing."

// IsPackingFolder reports that a name in a run's folder is the scratch folder of a packer.
func IsPackingFolder(name string) bool { return strings.HasPrefix(name, packingPrefix) }

// packer packs or unpacks one ended run. The run's state names its scratch folder, and no resume
// commits while the state names one. It changes the run's files only by renames into or out of that
// folder, and the next packer begins by removing it. So one that was killed is finished by the next,
// and one that slept for a day changes nothing.
type packer struct {
	*Run
	files   sys.FS
	scratch string
	life    int
}

// Pack puts PackedFolders into PackFile, and removes them and the empty FEDSUB_STATE folders. ended is
// the run's state as the caller saw it.
func (r *Run) Pack(ctx context.Context, ended *record.State) error {
	p, err := r.takeOverPacking(ended)
	if err != nil {
		return err
	}
	err = p.pack(ctx)
	if err == nil {
		return p.files.Remove(p.inScratch())
	}
	// A failure before the pack is there, as on a full disk, must leave the run as it was.
	if packed, listErr := r.Packed(); !packed && listErr == nil {
		_ = p.release() // or the next packer does
	}
	return p.explain(err)
}

// Unpack undoes Pack, however far that has got. ended is the run's state as the caller saw it.
func (r *Run) Unpack(ctx context.Context, ended *record.State) error {
	packed, err := r.Packed()
	if err != nil {
		return err
	}
	if !packed && ended.Packer == "" && r.UnpackedFormat == 0 {
		return nil
	}
	p, err := r.takeOverPacking(ended)
	if err != nil {
		return err
	}
	err = p.unpack(ctx)
	if err == nil {
		err = p.release()
	}
	if err != nil {
		_ = p.files.Remove(p.inScratch()) // or the next packer does
	}
	return p.explain(err)
}

func (r *Run) takeOverPacking(ended *record.State) (*packer, error) {
	p := &packer{Run: r, files: r.Home.FS, scratch: packingPrefix + r.Home.Nonce(), life: ended.Life}
	before, err := r.State().Read()
	if err != nil {
		return nil, err
	}
	if !p.isSameLife(before.Value) {
		return nil, ErrOvertaken
	}
	previous := before.Value.Packer
	if err := p.removeScratchFolders(previous); err != nil {
		return nil, err
	}
	// Making a folder also has this host forget what it had cached of the run's.
	if err := p.files.Mkdir(p.inScratch(), 0o700); err != nil {
		return nil, err
	}
	_, err = r.State().Update(func(s *record.State) error {
		if !p.isSameLife(s) || s.Packer != previous {
			return ErrOvertaken
		}
		s.Packer = p.scratch
		return nil
	})
	if err != nil {
		_ = p.files.Remove(p.inScratch()) // or the next packer does
		return nil, err
	}
	return p, nil
}

func (p *packer) isSameLife(s *record.State) bool { return s.Life == p.life && s.Clean }

func (p *packer) inScratch(parts ...string) string { return p.Path(p.scratch, filepath.Join(parts...)) }

// removeScratchFolders removes those of all other packers. previous is the one that the state names,
// which a stale listing may lack. Each is renamed first, so that its owner cannot publish half of it.
func (p *packer) removeScratchFolders(previous string) error {
	names, err := p.files.List(p.Path())
	if err != nil {
		return err
	}
	for _, name := range append([]string{previous}, names...) {
		if !IsPackingFolder(name) {
			continue
		}
		doomed := p.Path(packingPrefix + p.Home.Nonce())
		if err := p.moveIfThere(p.Path(name), doomed); err != nil {
			return err
		}
		if err := p.files.Remove(doomed); err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) moveIfThere(from, to string) error {
	if err := p.files.Rename(from, to); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// checkTurn fails unless the state still names this packer.
func (p *packer) checkTurn() error {
	v, err := p.State().Read()
	if err == nil && (v.Value.Packer != p.scratch || !p.isSameLife(v.Value)) {
		return ErrOvertaken
	}
	return err
}

// explain puts the cause in the place of the missing file that an overtaken packer meets.
func (p *packer) explain(err error) error {
	if sys.MaybeStale(err) && errors.Is(p.checkTurn(), ErrOvertaken) {
		return ErrOvertaken
	}
	return err
}

func (p *packer) pack(ctx context.Context) error {
	names, err := p.files.List(p.Path())
	if err != nil {
		return err
	}
	hasFolder := slices.ContainsFunc(names, func(name string) bool { return slices.Contains(PackedFolders, name) })
	if slices.Contains(names, PackFile) && !hasFolder {
		return nil // an earlier packer had only its scratch folder left to remove
	}
	// An earlier packer may have been killed between two folders.
	if err := p.unpack(ctx); err != nil {
		return err
	}
	if err := p.raiseFormat(); err != nil {
		return err
	}
	write := func(to io.Writer) error { return archive.Write(ctx, to, p.Path(), PackedFolders) }
	if err := sys.CreateWith(p.files, p.inScratch(PackFile), write); err != nil {
		return err
	}
	// An older build that had opened the run before its format rose may have resumed it.
	if err := p.checkTurn(); err != nil {
		return err
	}
	if err := p.files.Rename(p.inScratch(PackFile), p.Path(PackFile)); err != nil {
		return err
	}
	if err := p.files.SyncDir(p.Path()); err != nil {
		return err
	}
	p.dropEmptyStateFolders()
	for _, folder := range PackedFolders {
		if err := p.files.Rename(p.Path(folder), p.inScratch("old-"+folder)); err != nil {
			return err
		}
	}
	return p.files.SyncDir(p.Path())
}

// EmptyStateFolders lists the FEDSUB_STATE folders in which no command has left anything.
func (r *Run) EmptyStateFolders() (paths []string) {
	names, _ := r.Home.FS.List(r.Data("state")) // what cannot be read stays
	for _, name := range names {
		if inside, err := r.Home.FS.List(r.Data("state", name)); err == nil && len(inside) == 0 {
			paths = append(paths, r.Data("state", name))
		}
	}
	return paths
}

// dropEmptyStateFolders loses nothing, since an agent makes the folder again.
func (p *packer) dropEmptyStateFolders() {
	for _, path := range p.EmptyStateFolders() {
		err := p.files.Rename(path, p.inScratch("state-"+filepath.Base(path)))
		// No rename reaches a storage on another filesystem, so there the turn is checked instead.
		if errors.Is(err, syscall.EXDEV) && p.checkTurn() == nil {
			_ = syscall.Rmdir(path)
		}
	}
}

// unpack brings back every one of PackedFolders, and then removes the pack.
func (p *packer) unpack(ctx context.Context) error {
	pack, err := openPack(p.files, p.Path())
	if err != nil {
		return err
	}
	if pack == nil {
		return p.checkFolders()
	}
	err = p.extract(ctx, pack)
	_ = pack.Close()
	if err != nil {
		return asDamage(p.Path(PackFile), err)
	}
	for _, folder := range PackedFolders {
		if err := p.moveBack(folder); err != nil {
			return err
		}
	}
	if err := p.files.SyncDir(p.Path()); err != nil {
		return err
	}
	return p.files.Rename(p.Path(PackFile), p.inScratch("old-"+PackFile))
}

// checkFolders is for a run without a pack. If its workers are gone too, a resume would repeat finished work.
func (p *packer) checkFolders() error {
	_, err := p.files.List(p.Path("workers"))
	if errors.Is(err, fs.ErrNotExist) {
		return &DamageError{Run: p.ID, Err: fmt.Errorf("%s is %w: it has neither its workers nor its %s", p.Path(), ErrDamaged, PackFile)}
	}
	if err != nil {
		return err
	}
	return errors.Join(MkdirAll(p.files, p.Path("logs")), MkdirAll(p.files, p.Path("jobs")))
}

// extract makes the pack's folders in the scratch folder, and durable.
func (p *packer) extract(ctx context.Context, pack *archive.Archive) error {
	var folders []string
	err := pack.Each(func(name string, content io.Reader) error {
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case content == nil:
			folders = append(folders, p.inScratch(name))
			return p.files.Mkdir(p.inScratch(name), 0o700)
		}
		return sys.CreateWith(p.files, p.inScratch(name), func(to io.Writer) error {
			_, err := io.Copy(to, content)
			return err
		})
	})
	for i := 0; err == nil && i < len(folders); i++ {
		err = p.files.SyncDir(folders[i])
	}
	return err
}

// moveBack puts an extracted folder in its place. If one is there already, that gains only what it lacks.
func (p *packer) moveBack(folder string) error {
	err := p.files.Rename(p.inScratch(folder), p.Path(folder))
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	extracted, err := p.files.List(p.inScratch(folder))
	if err != nil {
		return err
	}
	present, err := p.files.List(p.Path(folder))
	if err != nil {
		return err
	}
	for _, name := range extracted {
		if _, isPresent := slices.BinarySearch(present, name); isPresent {
			continue
		}
		if err := p.files.Rename(p.inScratch(folder, name), p.Path(folder, name)); err != nil {
			return err
		}
	}
	return p.files.SyncDir(p.Path(folder))
}

// release makes a run without a pack an ordinary one again, which may be resumed.
func (p *packer) release() error {
	if err := p.restoreFormat(); err != nil {
		return err
	}
	if err := p.files.Remove(p.inScratch()); err != nil {
		return err
	}
	_, err := p.State().Update(func(s *record.State) error {
		if s.Packer != p.scratch {
			return ErrOvertaken
		}
		s.Packer = ""
		return nil
	})
	return err
}
