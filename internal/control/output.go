package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/fedsub/fedsub/internal/reconcile"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

var errNotOursToWrite = errors.New("another process writes the output")

// writeOutput exports the last model to federate.output, and records how that went.
func (t *tick) writeOutput(ctx context.Context, r *store.Run) error {
	path := r.Spec.Federate.Output
	occupied := round.Occupied(path)
	s, err := r.Change(func(s *record.State) error {
		if !reconcile.ClaimOutput(s, path, occupied, t.Home.Self, t.Home.Gone(s.Rounds.Output.Writer), t.Home.Now()) {
			return errNotOursToWrite
		}
		return nil
	})
	if errors.Is(err, errNotOursToWrite) {
		return nil
	} else if err != nil {
		return err
	}
	if s.Rounds.Output.Failure != "" {
		t.outputSettled = true
		return nil
	}
	model := s.Rounds.Newest()
	exportErr := round.Export(ctx, r, model, path, true)
	lasting := errors.Is(exportErr, fs.ErrPermission) || errors.Is(exportErr, syscall.EROFS) || errors.Is(exportErr, syscall.ENOTDIR)
	mayPass := ctx.Err() != nil || sys.Transient(exportErr) && !lasting
	_, err = r.Change(func(s *record.State) error {
		reconcile.RecordOutput(s, path, model.Round, exportErr, mayPass, t.Home.Now())
		return nil
	})
	if exportErr != nil && mayPass {
		return errors.Join(fmt.Errorf("write %s: %w", path, exportErr), err)
	}
	t.outputSettled = err == nil
	return err
}
