package gc

import (
	"context"
	"fmt"
	"slices"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// leastToPack is how many files packing must free. A smaller run keeps its logs as plain files.
const leastToPack = 100

// addPack lists the packing of a run's many small files into one. statesGo means that another item
// takes the FEDSUB_STATE folders.
func (f *finder) addPack(r *store.Run, s *record.State, statesGo bool) error {
	names, err := f.list(r.Path())
	if err != nil {
		return err
	}
	var folders, scratch []string
	for _, name := range names {
		if slices.Contains(store.PackedFolders, name) {
			folders = append(folders, r.Path(name))
		} else if store.IsPackingFolder(name) {
			scratch = append(scratch, r.Path(name))
		}
	}
	loose, err := measure(folders...)
	if err != nil {
		return err
	}
	freed := size(scratch...)
	freed.Files += loose.files
	if !statesGo {
		freed.Files += len(r.EmptyStateFolders())
	}
	hasPack := slices.Contains(names, store.PackFile)
	wasCutShort := len(scratch) > 0 || hasPack && len(folders) > 0
	if !wasCutShort && (hasPack || freed.Files < leastToPack) {
		return nil
	}
	if loose.odd != "" {
		f.remark("%s is not packed: %s is neither a plain file nor a folder; remove that, and a later gc packs the run", r.ID, loose.odd)
		return nil
	}
	if !hasPack {
		freed.Files-- // the pack itself
	}
	f.Items = append(f.Items, Item{Owner: r.ID, What: "records and logs, packed into one file", Size: freed, Free: func() error {
		return f.pack(r, s)
	}})
	return nil
}

func (f *finder) pack(r *store.Run, ended *record.State) error {
	// A ferry outlives its job by a tick, and may still be writing a log.
	if err := seeOffFerries(f.ctx, r, ended); err != nil {
		return err
	}
	err := r.Pack(f.ctx, ended)
	if sys.Full(err) {
		return fmt.Errorf("%w; packing needs room for a few files and a copy of the logs, but `fedsub gc --all RUN` needs none", err)
	}
	return err
}

// Unpack gives a packed run its separate files again.
func Unpack(ctx context.Context, home *store.Home, id string) error {
	r, err := home.RunOrDamage(id)
	if err != nil {
		return err
	}
	v, err := r.State().Read()
	if err != nil {
		return err
	}
	return r.Unpack(ctx, v.Value)
}
