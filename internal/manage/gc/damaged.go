package gc

import (
	"errors"

	"github.com/fedsub/fedsub/internal/manage/salvage"
)

// findInDamagedRun handles a run that has been stopped, and that has lost its record or what its
// state said of its models. Nothing tells which of those matter, so they go only if it is named.
func (f *finder) findInDamagedRun(remains *salvage.Remains) error {
	r := remains.Run
	if !f.named() || f.Depth == Spare {
		f.remark("%s was damaged and keeps all its files: %s, and `fedsub gc --all %[1]s` removes it", r.ID, remains.NextStep())
		return nil
	}
	if f.endedTooLately(remains.State) {
		f.remark("%s is left alone: %s", r.ID, tooLately)
		return nil
	}
	const loss = "it can no longer be recovered"
	if f.Depth == All {
		f.Items = append(f.Items, Item{Owner: r.ID, What: "the whole run", Loss: loss, Size: size(folders(r)...), Free: func() error {
			return Remove(f.ctx, r, remains.State)
		}})
		return nil
	}
	models, states := r.Models(), r.Data("state")
	if found := size(models, states); found.Bytes > 0 {
		f.Items = append(f.Items, Item{Owner: r.ID, What: "every model, FEDSUB_STATE", Loss: loss, Size: found, Free: func() error {
			return errors.Join(r.Home.FS.Remove(models), r.Home.FS.Remove(states))
		}})
	}
	return nil
}
