package sshlink

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/transport"
)

// A rescue takes so many times the files that an ordinary fetch does.
const moreFilesInRescue = 10

// canBeRescued reports that a fetch has failed in a way that the user can mend while the machine has the files.
func (f *outputsFetch) canBeRescued(err error) bool {
	return errors.Is(err, transport.ErrTooLarge) || cannotWrite(err)
}

// offerRescue keeps a rental, for burst.rescue_time at most, until `fedsub rescue` has brought its outputs
// home. It returns nil then, and otherwise the reason why it has not. A host keeps such files anyway.
func (f *outputsFetch) offerRescue(ctx, untilStopped context.Context, failure error) error {
	if !f.isBilled() {
		return fmt.Errorf("%w; the rest stays on %s, under ~/.fedsub/%s", failure, f.ferry.Agent.Host, f.far.Slot)
	}
	rescueTime, job, home := f.run.Burst().RescueTime.D(), f.ferry.Job(), f.run.Home
	if rescueTime == 0 || untilStopped.Err() != nil {
		return failure
	}
	defer f.ferry.ReportTrouble("")
	deadline := f.keptSince().Add(rescueTime)
	f.ferry.Notify("rescue", "%s: not all outputs of %s have been fetched: %v. `fedsub rescue %[1]s` fetches them", f.run.ID, f.worker, failure)
	for untilStopped.Err() == nil && home.Now().Before(deadline) {
		until := deadline.Local().Format("Jan 2 15:04 MST")
		f.ferry.ReportTrouble(fmt.Sprintf("not all outputs of %s have been fetched: %v. %s is kept, and billed, until %s while the budget lasts: "+
			"`fedsub rescue %s [--to FOLDER]` fetches them all, and `fedsub cancel` gives them up", f.worker, failure, job, until, f.run.ID))
		f.ferry.Report("%s until %s, for `fedsub rescue`", record.AwaitingRescue, until)
		if err := home.Clock.Sleep(ctx, f.ferry.Pace()); err != nil {
			return failure
		}
		rescue, asked := f.run.AskedRescue(job.N)
		if !asked {
			continue
		}
		failure = f.rescueTo(ctx, rescue.To)
		if ctx.Err() == nil { // Otherwise the next ferry goes on with it.
			_ = f.run.DropRescue(job.N)
		}
		if !f.canBeRescued(failure) {
			return failure
		}
	}
	return fmt.Errorf("%w; they were not rescued within burst.rescue_time (%s)", failure, rescueTime)
}

// rescueTo fetches all outputs. The rental's disk bounds what it can truly have.
func (f *outputsFetch) rescueTo(ctx context.Context, target string) error {
	f.ferry.ReportTrouble("")
	f.limits = f.outputLimits(int64(f.run.Burst().DiskGB*(1<<30)), moreFilesInRescue*maxOutputFiles)
	err := f.fetchTo(ctx, target)
	if err == nil {
		f.ferry.LogEvent("job", "the outputs of %s were rescued into %s", f.worker, target)
	}
	return err
}

// keptSince is when the job's first ferry began to keep the rental, so that a new one does not add to the time.
func (f *outputsFetch) keptSince() time.Time {
	mark := f.run.JobPath(f.ferry.Job().N, "kept")
	if file, err := os.OpenFile(mark, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = file.Close()
	}
	info, err := os.Stat(mark)
	if err != nil {
		return f.run.Home.Now()
	}
	return info.ModTime()
}
