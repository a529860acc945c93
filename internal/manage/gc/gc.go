// Package gc frees disk space in a home. It first finds what can go, which changes nothing, and
// then frees each item, looking again at the run so that one resumed meanwhile loses nothing.
// Nothing is ever freed on the strength of a read that failed.
package gc

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/fedsub/fedsub/internal/manage/salvage"
	"github.com/fedsub/fedsub/internal/store"
)

// Depth is how much of a run goes.
type Depth int

// Each depth includes the one before.
const (
	// Spare is what a run's result does not depend on. The final and the best models stay.
	Spare Depth = iota
	// Models is every model and every FEDSUB_STATE folder. The record and the logs stay.
	Models
	// All is the whole run.
	All
)

// Options choose what to free.
type Options struct {
	// Runs are the ids of the only ones to look at. Without any it is all, and the rest of the home too.
	Runs      []string
	OlderThan time.Duration // since a run ended
	Depth     Depth
	// Storage is the configured folder of large files, where a run without a record may have some.
	Storage string
}

// Size is what something takes of the two kinds of quota. Files counts folders too.
type Size struct {
	Bytes int64
	Files int
}

// Item is something that can be freed.
type Item struct {
	Owner string // a run's id, or a path in the home
	What  string
	// Loss says what a resume would lack afterwards.
	Loss string
	Size
	// Free does it.
	Free func() error
}

// Plan is what Find has found.
type Plan struct {
	Items []Item
	// Remarks say what is left alone that the user may have expected to go.
	Remarks []string
}

// Find lists what can be freed. What it cannot read it leaves alone and reports, and goes on.
// ctx bounds the items' Free.
func Find(ctx context.Context, home *store.Home, o Options) (Plan, error) {
	f := &finder{Options: o, ctx: ctx, home: home, now: home.Now(), runsByBuild: map[string][]string{}, runsBySubmission: map[string][]string{}}
	switch {
	case f.named():
		f.findInRuns(o.Runs)
		f.report(f.findUnusedCodeSnapshots())
	case home.Installation != "":
		f.findInHome()
	}
	return f.Plan, errors.Join(f.problems...)
}

type finder struct {
	Options
	Plan
	ctx  context.Context
	home *store.Home
	now  time.Time

	problems         []error
	runsByBuild      map[string][]string
	runsBySubmission map[string][]string
	// codeSnapshots are the folders of those that the runs use.
	codeSnapshots []string
	// buildsInDoubt means that some run's record could not be read, so any build or sweep may be its.
	buildsInDoubt bool
}

// named reports that the user has singled out the runs.
func (f *finder) named() bool { return len(f.Runs) > 0 }

func (f *finder) findInHome() {
	ids, err := f.home.Runs()
	if err != nil {
		f.report(err)
		return
	}
	f.findInRuns(ids)
	if !f.buildsInDoubt {
		f.report(f.findUnusedBuilds())
		f.report(f.findStaleSweepMarkers())
	}
	f.report(f.findUnusedCodeSnapshots())
	f.report(f.findStaleIndexEntries())
	f.report(f.findUnfinishedFiles())
}

func (f *finder) findInRuns(ids []string) {
	for _, id := range ids {
		if err := f.findInRun(id); err != nil {
			f.report(fmt.Errorf("run %s was left alone: %w", id, err))
		}
	}
}

func (f *finder) findInRun(id string) error {
	remains, err := salvage.ExamineUnlessClean(f.home, id, f.Storage)
	if errors.Is(err, salvage.ErrUnrecorded) {
		return f.findUnfinishedSubmit(id)
	}
	if err != nil {
		f.buildsInDoubt = true
		return err
	}
	if remains.HasRecord {
		f.runsByBuild[remains.Run.Build] = append(f.runsByBuild[remains.Run.Build], id)
		f.runsBySubmission[remains.Run.Submission] = append(f.runsBySubmission[remains.Run.Submission], id)
		if snapshot := remains.Run.Spec.Snapshot; snapshot != nil {
			f.codeSnapshots = append(f.codeSnapshots, snapshot.Root)
		}
	} else if !remains.RecordLost {
		f.buildsInDoubt = true // the user may yet mend the record
	}
	switch {
	case remains.NeedsStop():
		f.remark("%s is left alone until its jobs are confirmed gone: %s; `fedsub cancel %[1]s` stops them, as does gc without --dry-run", id, remains.Problem())
		return nil
	case !remains.Resumable():
		return f.findInDamagedRun(remains)
	}
	return f.findInWholeRun(remains.Run, remains.State)
}

func (f *finder) report(err error) {
	if err != nil {
		f.problems = append(f.problems, err)
	}
}

func (f *finder) remark(format string, args ...any) {
	f.Remarks = append(f.Remarks, fmt.Sprintf(format, args...))
}

// list takes a missing folder for an empty one, and nothing else.
func (f *finder) list(dir string) ([]string, error) {
	names, err := f.home.FS.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return names, err
}
